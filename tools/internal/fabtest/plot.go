package fabtest

import "github.com/doorbell-rdma/doorbell/tools/internal/page/chart"

// plotResults draws latency or bandwidth against size.
func plotResults(path string, test *outcome, modelled bool) error {
	c := chart.Chart{Title: test.Name, X: chart.Bytes, Y: "MB/sec", Modelled: modelled}
	for _, r := range test.Results {
		if r.Latency == nil {
			c.Add("", float64(r.Bytes), r.MBPerSec)
			continue
		}
		c.Y = "usec/xfer"
		c.Add("median", float64(r.Bytes), r.Latency.P50)
		c.Add("99th percentile", float64(r.Bytes), r.Latency.P99)
	}
	return c.Save(path)
}
