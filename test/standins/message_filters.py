"""A stand-in for the part of message_filters that the nodes use, with the real one's flaws."""

import threading

from rclpy.time import Time


class SimpleFilter:
    def __init__(self):
        self.callbacks = {}

    def registerCallback(self, callback, *extra):
        self.callbacks[len(self.callbacks)] = callback, extra

    def signalMessage(self, *messages):
        for callback, extra in self.callbacks.values():
            callback(*messages, *extra)


class ApproximateTimeSynchronizer(SimpleFilter):
    """For two inputs. A message pairs at once with the nearest one queued, and only once."""

    def __init__(self, fs, queue_size, slop):
        super().__init__()
        self.queue_size, self.slop = queue_size, slop
        self.queues = [{}, {}]
        self.lock = threading.Lock()
        for side, source in enumerate(fs):
            source.registerCallback(self._add, side)

    def _add(self, message, side):
        stamp = Time.from_msg(message.header.stamp).nanoseconds  # refuses a negative stamp
        own, other = self.queues[side], self.queues[1 - side]
        self.lock.acquire()  # an exception in a callback leaves it held
        own[stamp] = message
        if len(own) > self.queue_size:
            del own[min(own)]  # after a jump back in time, that is the new message
        nearest = min(other, key=lambda queued: abs(queued - stamp), default=None)
        if stamp in own and nearest is not None and abs(nearest - stamp) < self.slop * 1e9:
            pair = own[stamp], other[nearest]
            self.signalMessage(*(reversed(pair) if side else pair))
            del own[stamp], other[nearest]
        self.lock.release()
