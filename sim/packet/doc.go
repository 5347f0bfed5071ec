// Package packet reads and writes InfiniBand and RoCE packets, as gopacket
// layers and as capture files that Wireshark opens.
//
// A [Frame] is the bytes of one packet on one link. [Frame.Decode] cuts it into
// layers: [LRH] and perhaps [GRH] on InfiniBand, or Ethernet, IP and UDP on
// RoCE v2; then [BTH], its extension headers, and a [MAD] or a payload.
// [Serialize] goes the other way. Importing the package teaches gopacket's own
// layers about UDP port 4791, RoCE v1's EtherType and pause frames.
//
// Section numbers are those of the InfiniBand Architecture Specification, vol. 1.
package packet
