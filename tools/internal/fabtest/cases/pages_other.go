//go:build !linux

package cases

// dropPages leaves b as new pages would be. Only the simulator runs here, and it knows no pages.
func dropPages(b []byte) error {
	clear(b)
	return nil
}
