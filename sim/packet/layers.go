package packet

import (
	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// How RoCE is told from other traffic.
const (
	RoCEv2Port      layers.UDPPort      = 4791
	RoCEv1EtherType layers.EthernetType = 0x8915
)

// MACControlEtherType is that of a [MACControl] frame.
const MACControlEtherType layers.EthernetType = 0x8808

// oldQinQEtherType is the outer VLAN tag of switches that predate IEEE 802.1ad.
const oldQinQEtherType layers.EthernetType = 0x9100

// The layer types. gopacket leaves the numbers from 2000 to other packages.
var (
	LayerTypeLRH          = register(4791, "LRH", decodeLRH)
	LayerTypeGRH          = register(4792, "GRH", decodeGRH)
	LayerTypeBTH          = register(4793, "BTH", decodeBTH)
	LayerTypeXRCETH       = register(4794, "XRCETH", decodeAlone[XRCETH])
	LayerTypeDETH         = register(4795, "DETH", decodeAlone[DETH])
	LayerTypeRETH         = register(4796, "RETH", decodeAlone[RETH])
	LayerTypeAtomicETH    = register(4797, "AtomicETH", decodeAlone[AtomicETH])
	LayerTypeAETH         = register(4798, "AETH", decodeAlone[AETH])
	LayerTypeAtomicAckETH = register(4799, "AtomicAckETH", decodeAlone[AtomicAckETH])
	LayerTypeImmDt        = register(4800, "ImmDt", decodeAlone[ImmDt])
	LayerTypeIETH         = register(4801, "IETH", decodeAlone[IETH])
	LayerTypeMAD          = register(4802, "MAD", decodeMAD)
	LayerTypeMACControl   = register(4803, "MACControl", decodeMACControl)
	LayerTypeTunnel       = register(4804, "Tunnel", gopacket.DecodePayload.Decode) // only [Frame.Decode] makes one
)

func register(number int, name string, decode gopacket.DecodeFunc) gopacket.LayerType {
	return gopacket.RegisterLayerType(number, gopacket.LayerTypeMetadata{Name: name, Decoder: decode})
}

func init() {
	layers.RegisterUDPPortLayerType(RoCEv2Port, LayerTypeBTH)
	layers.EthernetTypeMetadata[RoCEv1EtherType] = layers.EnumMetadata{DecodeWith: LayerTypeGRH, Name: "RoCE", LayerType: LayerTypeGRH}
	layers.EthernetTypeMetadata[MACControlEtherType] = layers.EnumMetadata{DecodeWith: LayerTypeMACControl, Name: "MACControl", LayerType: LayerTypeMACControl}
	layers.EthernetTypeMetadata[oldQinQEtherType] = layers.EthernetTypeMetadata[layers.EthernetTypeQinQ]
}

// decodeAlone decodes an extension header with no BTH to say what follows it.
func decodeAlone[T any, P interface {
	*T
	header
}](data []byte, p gopacket.PacketBuilder) error {
	if err := read(P(new(T)), data, p); err != nil {
		return err
	}
	return p.NextDecoder(gopacket.DecodePayload)
}
