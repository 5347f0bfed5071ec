package logline

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	vendorCode = regexp.MustCompile(`vend(?:or)?[ _]?(?:err(?:or)?(?:[ _]?(?:synd(?:rome)?|code))?|synd(?:rome?)?|code)[ =:(]*((?:0x)*[0-9a-f]{1,8})\b`)
	// A PCI or USB vendor is written like this too, so it does not make a line a completion.
	bareVendor = regexp.MustCompile(`vend(?:or)?[ =:]+(0x[0-9a-f]{1,2}|\d{1,3})\b`)
	// What perftest calls "syndrom" is the vendor's code.
	perftestVendor = regexp.MustCompile(`wr_id \S+ syndrom (0x[0-9a-f]{1,8})\b`)
	// Linux's rpcrdma and svcrdma print "(%u/0x%x)" after the status's name.
	nfsVendor = regexp.MustCompile(` \(\d+/(0x[0-9a-f]{1,8})\)`)
)

// vendorBase returns the base in which a known program prints a vendor code with no 0x, or zero.
func vendorBase(l line) int {
	switch {
	case l.has("vend_err") && l.has("wrid=", ") vend_err"), // Linux's IPoIB, iSER and iSER target
		l.has("wqe index") && l.has("operation err ("): // libmlx4
		return 16
	case l.has("got completion") && l.has("vendor err ", "vendor_err="), // NCCL and its plug-ins
		l.has("status number"): // Open MPI's openib
		return 10
	}
	return 0
}

// readVendor sets the vendor code, and reports whether the line calls it by a
// name that only a work completion has.
func (r *Report) readVendor(l line) (named bool) {
	m, named := l.find(vendorCode, perftestVendor)
	if !named {
		m.value = l.value(bareVendor)
	}
	if m.value == "" {
		if nfs := nfsVendor.FindStringSubmatch(l.lower); nfs != nil {
			m.value = nfs[1]
		}
	}
	digits := strings.ReplaceAll(strings.ToLower(m.value), "0x", "")
	asHex, err := strconv.ParseUint(digits, 16, 32)
	if err != nil {
		return false
	}
	asDecimal, err := strconv.ParseUint(digits, 10, 32)
	switch base := vendorBase(l); {
	case len(digits) < len(m.value) || err != nil || asHex == asDecimal || base == 16:
		r.Vendor = new(uint32(asHex))
	case base == 10 || asHex > 0xff && asDecimal <= 0xff: // an adapter's code is one byte
		r.Vendor = new(uint32(asDecimal))
	default:
		r.UnclearVendor = digits
	}
	return named
}
