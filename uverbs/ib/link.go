package ib

import "strconv"

// MTU is the code for the largest payload of one packet.
type MTU uint8

// The MTUs.
const (
	MTU256  MTU = 1
	MTU512  MTU = 2
	MTU1024 MTU = 3
	MTU2048 MTU = 4
	MTU4096 MTU = 5
)

var mtus = enum[MTU]{"MTU", map[MTU]string{
	MTU256: "256", MTU512: "512", MTU1024: "1024", MTU2048: "2048",
	MTU4096: "4096",
}}

// MTUOf returns the MTU of exactly that many bytes.
func MTUOf(bytes int) (MTU, error) { return mtus.parse(strconv.Itoa(bytes)) }

// Bytes returns the payload size, or 0 if m is no MTU.
func (m MTU) Bytes() int {
	if m < MTU256 || m > MTU4096 {
		return 0
	}
	return 128 << m
}

func (m MTU) String() string { return mtus.format(m) }

// MarshalText implements [encoding.TextMarshaler].
func (m MTU) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *MTU) UnmarshalText(text []byte) error { return unmarshal(m, text, mtus.parse) }

// Width is the code for a link's number of lanes.
type Width uint8

// The widths, numbered as in PortInfo.
const (
	Width1x  Width = 1
	Width4x  Width = 2
	Width8x  Width = 4
	Width12x Width = 8
	Width2x  Width = 16
)

var widths = enum[Width]{"link width", map[Width]string{
	Width1x: "1x", Width4x: "4x", Width8x: "8x", Width12x: "12x",
	Width2x: "2x",
}}

var lanes = map[Width]int{Width1x: 1, Width2x: 2, Width4x: 4, Width8x: 8, Width12x: 12}

// Lanes returns the number of lanes, or 0 if w is no width.
func (w Width) Lanes() int { return lanes[w] }

func (w Width) String() string { return widths.format(w) }

// MarshalText implements [encoding.TextMarshaler].
func (w Width) MarshalText() ([]byte, error) { return []byte(w.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (w *Width) UnmarshalText(text []byte) error { return unmarshal(w, text, widths.parse) }

// Speed is the generation of a link, which fixes the rate of each lane.
type Speed uint16

// The speeds, numbered as Linux does.
const (
	SDR   Speed = 1
	DDR   Speed = 2
	QDR   Speed = 4
	FDR10 Speed = 8
	FDR   Speed = 16
	EDR   Speed = 32
	HDR   Speed = 64
	NDR   Speed = 128
	XDR   Speed = 256
)

var speeds = enum[Speed]{"link speed", map[Speed]string{
	SDR: "SDR", DDR: "DDR", QDR: "QDR", FDR10: "FDR10",
	FDR: "FDR", EDR: "EDR", HDR: "HDR", NDR: "NDR",
	XDR: "XDR",
}}

var laneGbps = map[Speed]struct{ nominal, data float64 }{
	SDR: {2.5, 2}, DDR: {5, 4}, QDR: {10, 8}, // 8b/10b
	FDR10: {10, 10}, FDR: {14, 14.0625 * 64 / 66},
	EDR: {25, 25}, HDR: {50, 50}, NDR: {100, 100}, XDR: {200, 200},
}

// Gbps returns the rate by which a lane is sold, or 0 if s is no speed.
func (s Speed) Gbps() float64 { return laneGbps[s].nominal }

// DataGbps returns what a lane carries after its line encoding.
func (s Speed) DataGbps() float64 { return laneGbps[s].data }

func (s Speed) String() string { return speeds.format(s) }

// MarshalText implements [encoding.TextMarshaler].
func (s Speed) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Speed) UnmarshalText(text []byte) error { return unmarshal(s, text, speeds.parse) }
