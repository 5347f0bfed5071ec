package job

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// A leader takes the first free port of these, so that jobs can share a host.
const (
	FirstPort = 18517
	LastPort  = 18524
)

const (
	protocol     = "doorbell perf cluster 1"
	longestHello = 16 << 10
	knockTimeout = 5 * time.Second // for one try at one port
	longestPause = time.Second     // between tries
)

// hello is a rank's first message.
type hello struct {
	Protocol string            `json:"protocol"`
	Job      string            `json:"job"` // a hash, since Open MPI's ID is also a key
	Rank     int               `json:"rank"`
	Size     int               `json:"size"`
	Terms    map[string]string `json:"terms"`
}

// welcome answers it.
type welcome struct {
	Protocol string `json:"protocol"`
	Refusal  string `json:"refusal,omitempty"`
	OtherJob bool   `json:"other_job,omitempty"`
}

func (j *Job) hello() hello {
	return hello{protocol, fmt.Sprintf("%x", sha256.Sum256([]byte(j.ID))), j.Rank, j.Size, j.Terms}
}

func (j *Job) ports() (ports []string) {
	if j.Port != 0 {
		return []string{fmt.Sprint(j.Port)}
	}
	for port := FirstPort; port <= LastPort; port++ {
		ports = append(ports, strconv.Itoa(port))
	}
	return ports
}

// Join returns the link to the leader on that host, for which it waits. The error
// matches [ErrLost] if none has come.
func (j *Job) Join(ctx context.Context, h host.Host, leader string) (*Link, error) {
	var stranger, silence error
	giveUp := time.Now().Add(j.Timeout)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, longestPause) {
		for i, port := range j.ports() {
			address := net.JoinHostPort(leader, port)
			link, answer, err := j.knock(ctx, h, address)
			if err == nil && answer.Refusal == "" {
				return link, nil
			}
			if err == nil {
				stranger = fmt.Errorf("the leader at %s does not let rank %d in: %.300s", address, j.Rank, answer.Refusal)
				if !answer.OtherJob || j.Port != 0 {
					return nil, stranger
				}
			} else if i == 0 {
				silence = err
			}
			if time.Now().After(giveUp) {
				break
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if time.Now().After(giveUp) && stranger != nil {
			return nil, stranger
		} else if time.Now().After(giveUp) {
			return nil, fmt.Errorf("%w: it did not answer in %v: %w", ErrLost, j.Timeout, silence)
		}
	}
}

func (j *Job) knock(ctx context.Context, h host.Host, address string) (_ *Link, answer welcome, _ error) {
	ctx, cancel := context.WithTimeout(ctx, min(knockTimeout, j.Timeout))
	defer cancel()
	conn, err := h.Dial(ctx, address)
	if err != nil {
		return nil, answer, err
	}
	link := newLink(conn, j.Timeout)
	link.Send(j.hello())
	if link.Receive(ctx, &answer) != nil || answer.Protocol == "" {
		err = fmt.Errorf("%s does not answer as a leader does", address)
	}
	if err != nil || answer.Refusal != "" {
		link.Close()
	}
	return link, answer, err
}

// Door is where the leader lets the other ranks in.
type Door struct {
	job      *Job
	listener net.Listener
	refused  func(error)
	arrived  chan struct{}
	shut     context.CancelFunc
	greeters sync.WaitGroup

	mu    sync.Mutex
	links map[int]*Link
}

// Open starts to let ranks in. It tells refused of each that it turns away.
func (j *Job) Open(ctx context.Context, h host.Host, refused func(error)) (_ *Door, err error) {
	d := &Door{job: j, refused: refused, arrived: make(chan struct{}, 1), links: map[int]*Link{}}
	for _, port := range j.ports() {
		if d.listener, err = h.Listen(ctx, ":"+port); err == nil {
			ctx, d.shut = context.WithCancel(ctx)
			d.greeters.Go(func() { d.accept(ctx) })
			return d, nil
		}
	}
	return nil, fmt.Errorf("%w; choose another port with --port", err)
}

func (d *Door) accept(ctx context.Context) {
	for {
		conn, err := d.listener.Accept()
		if err != nil {
			if ctx.Err() == nil {
				d.refused(err)
			}
			return
		}
		d.greeters.Go(func() { d.greet(ctx, conn) })
	}
}

func (d *Door) greet(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var theirs hello
	_ = conn.SetDeadline(time.Now().Add(knockTimeout)) // a broken connection shows in the read
	if json.NewDecoder(io.LimitReader(conn, longestHello)).Decode(&theirs) != nil || theirs.Protocol == "" {
		conn.Close()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	answer := d.judge(theirs)
	if err := json.NewEncoder(conn).Encode(answer); err != nil || answer.Refusal != "" {
		if err == nil && !answer.OtherJob { // those try again and again, and harm nobody
			d.refused(fmt.Errorf("turned away rank %d from %v: %s", theirs.Rank, conn.RemoteAddr(), answer.Refusal))
		}
		conn.Close()
		return
	}
	d.links[theirs.Rank] = newLink(conn, d.job.Timeout)
	select {
	case d.arrived <- struct{}{}:
	default:
	}
}

func (d *Door) judge(theirs hello) welcome {
	mine, answer := d.job.hello(), welcome{Protocol: protocol}
	taken := d.links[theirs.Rank]
	switch {
	case theirs.Protocol != protocol:
		answer.Refusal = fmt.Sprintf("the leader speaks %q, and the rank %.40q", protocol, theirs.Protocol)
	case theirs.Job != mine.Job || theirs.Size != mine.Size:
		answer.Refusal, answer.OtherJob = "it leads another job", true
	case theirs.Rank < 0 || theirs.Rank >= mine.Size:
		answer.Refusal = fmt.Sprintf("the ranks are 0 to %d", mine.Size-1)
	case theirs.Rank == mine.Rank || taken != nil && taken.Err() == nil:
		answer.Refusal = "it has a rank of that number; if this is another job, name each with --job"
	default:
		for _, flag := range slices.Sorted(maps.Keys(mine.Terms)) {
			if theirs.Terms[flag] != mine.Terms[flag] {
				answer.Refusal = fmt.Sprintf("the leader has --%s %s, and the rank --%s %.200s", flag, mine.Terms[flag], flag, theirs.Terms[flag])
			}
		}
	}
	return answer
}

// Gather returns the links by rank, once all ranks have come, none has for the job's
// timeout, or ctx has ended. It does not wait for the leaders whose place this one has taken.
func (d *Door) Gather(ctx context.Context, progress func(ranks int)) map[int]*Link {
	for waiting := true; ; {
		d.mu.Lock()
		ranks := len(d.links) + 1
		if ranks >= d.job.Size-d.job.Turn || !waiting {
			defer d.mu.Unlock()
			return maps.Clone(d.links)
		}
		d.mu.Unlock()
		progress(ranks)
		select {
		case <-d.arrived:
		case <-time.After(d.job.Timeout):
			waiting = false
		case <-ctx.Done():
			waiting = false
		}
	}
}

// Close sends each rank a last message, and hangs up.
func (d *Door) Close(farewell any) {
	d.shut()
	d.listener.Close()
	d.greeters.Wait()
	for _, link := range d.links {
		link.Send(farewell)
	}
	// Closing with a heartbeat unread would reset the connection, and could lose the message.
	patience, cancel := context.WithTimeout(context.Background(), longestPause)
	defer cancel()
	for _, link := range d.links {
		select {
		case <-link.Done():
		case <-patience.Done():
			link.Close()
		}
	}
}
