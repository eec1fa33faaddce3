<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS with room for large images. Its default shared memory is 512 kB, less than one frame.
     The publisher needs this most, so start the camera driver with it:
       export FASTRTPS_DEFAULT_PROFILES_FILE=/absolute/path/to/this/file
     From Kilted on, with Fast DDS 3, the variable is FASTDDS_DEFAULT_PROFILES_FILE.
     Other computers are found as they are by default. -->
<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>large_shared_memory</transport_id>
        <type>SHM</type>
        <segment_size>67108864</segment_size>
        <!-- Others write to a killed node's port until they find it dead. -->
        <healthy_check_timeout_ms>400</healthy_check_timeout_ms>
      </transport_descriptor>
      <transport_descriptor>
        <transport_id>large_udp</transport_id>
        <type>UDPv4</type>
        <!-- Linux caps these at net.core.wmem_max and net.core.rmem_max. -->
        <sendBufferSize>16777216</sendBufferSize>
        <receiveBufferSize>16777216</receiveBufferSize>
        <!-- Otherwise a subscriber behind a full link holds up the publisher, and all the others. -->
        <non_blocking_send>true</non_blocking_send>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="large_images" is_default_profile="true">
      <rtps>
        <useBuiltinTransports>false</useBuiltinTransports>
        <userTransports>
          <transport_id>large_shared_memory</transport_id>
          <transport_id>large_udp</transport_id>
        </userTransports>
        <builtin>
          <!-- A restarted node that missed one announcement would wait 3 s for the next. -->
          <discovery_config>
            <leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>
          </discovery_config>
        </builtin>
      </rtps>
    </participant>
  </profiles>
</dds>
