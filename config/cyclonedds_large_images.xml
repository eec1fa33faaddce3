<?xml version="1.0" encoding="UTF-8"?>
<!-- Cyclone DDS with room for large images. Its default receive buffer is 1 MiB, less than one
     1080p frame. Subscribers need this, and Linux caps it at net.core.rmem_max:
       sudo sysctl -w net.core.rmem_max=16777216
       export CYCLONEDDS_URI=/absolute/path/to/this/file -->
<CycloneDDS xmlns="https://cdds.io/config">
  <Domain Id="any">
    <Internal>
      <!-- With min in place of max, a node would not start under a lower cap. -->
      <SocketReceiveBufferSize max="16MiB"/>
    </Internal>
  </Domain>
</CycloneDDS>
