// Package layout tests the rules about which package may import which.
package layout
