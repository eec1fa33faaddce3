<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS that never leaves this computer, with room for large images. Give it to the camera
     drivers, fusion and registration, and no other computer can subscribe to the video:
       export FASTRTPS_DEFAULT_PROFILES_FILE=/absolute/path/to/this/file
     From Kilted on, with Fast DDS 3, the variable is FASTDDS_DEFAULT_PROFILES_FILE.
     Nodes on this computer that have another profile still hear them. -->
<dds xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <profiles>
    <transport_descriptors>
      <transport_descriptor>
        <transport_id>shm_64mb</transport_id>
        <type>SHM</type>
        <segment_size>67108864</segment_size>
        <!-- Others write to a killed node's port until they find it dead. -->
        <healthy_check_timeout_ms>400</healthy_check_timeout_ms>
      </transport_descriptor>
      <transport_descriptor>
        <transport_id>udp_loopback</transport_id>
        <type>UDPv4</type>
        <maxInitialPeersRange>32</maxInitialPeersRange>
        <interfaceWhiteList>
          <address>127.0.0.1</address>
        </interfaceWhiteList>
      </transport_descriptor>
    </transport_descriptors>
    <participant profile_name="loopback" is_default_profile="true">
      <rtps>
        <useBuiltinTransports>false</useBuiltinTransports>
        <userTransports>
          <transport_id>shm_64mb</transport_id>
          <transport_id>udp_loopback</transport_id>
        </userTransports>
        <builtin>
          <!-- A restarted node that missed one announcement would wait 3 s for the next. -->
          <discovery_config>
            <leaseAnnouncement><sec>0</sec><nanosec>500000000</nanosec></leaseAnnouncement>
          </discovery_config>
          <!-- Naming a unicast locator and a peer turns multicast discovery off. -->
          <metatrafficUnicastLocatorList>
            <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
          </metatrafficUnicastLocatorList>
          <initialPeersList>
            <locator><udpv4><address>127.0.0.1</address></udpv4></locator>
          </initialPeersList>
        </builtin>
      </rtps>
    </participant>
  </profiles>
</dds>
