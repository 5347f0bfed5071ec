package export

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"golang.org/x/sync/singleflight"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// slowestReader is how long a reader may take over its answer.
const slowestReader = time.Minute

// serve listens on the real network even for a simulated fabric, since that is
// where Prometheus is.
func serve(ctx context.Context, address string, metrics prometheus.Gatherer, env *cli.Env) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", &handler{metrics: metrics, env: env})
	mux.Handle("GET /{$}", http.RedirectHandler("metrics", http.StatusFound))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { server.Close() })()

	env.Notef("Serving http://%v/metrics", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// handler keeps reading the fabric apart from answering. Requests that overlap share
// one reading, and a reader that stalls holds nothing but its compressed answer.
// promhttp would hold every sample, or else turn other readers away.
type handler struct {
	metrics prometheus.Gatherer
	env     *cli.Env
	reading singleflight.Group
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	shared, _, _ := h.reading.Do("", func() (any, error) { return h.compress(), nil })
	var body io.Reader = bytes.NewReader(shared.([]byte))
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
	} else {
		body, _ = gzip.NewReader(body) // it was written just now
	}
	w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(slowestReader))
	_, _ = io.Copy(w, body) // only the reader can fail, and it is then gone
}

func (h *handler) compress() []byte {
	var body bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed) // the level is valid
	if err := errors.Join(writeMetrics(packer, h.metrics), packer.Close()); err != nil {
		h.env.Warnf("%v", err)
	}
	return body.Bytes()
}

// writeMetrics writes all that could be gathered, even if some could not.
func writeMetrics(w io.Writer, metrics prometheus.Gatherer) error {
	families, gatherErr := metrics.Gather()
	for _, family := range families {
		if _, err := expfmt.MetricFamilyToText(w, family); err != nil {
			return err
		}
	}
	return gatherErr
}
