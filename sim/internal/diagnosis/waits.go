package diagnosis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Healthy programs wait on empty CQs all the time. So a wait is a finding only
// if it ended at its deadline, or if nothing is posted that could end it.

// addVainWait records a wait that gets nothing although q has done all that it was asked.
func (r *Recorder) addVainWait(j *journal, a *Adapter, q inspect.QP) {
	if !a.Monitor().On(misuse.Waiters) || q.State() != transport.RTS && q.State() != transport.RTR {
		return
	}
	info := q.Info()
	if info.SendCQ == nil {
		return
	}
	add := func(waited *misuse.CQ, op uverbs.Op, why explanation) {
		j.add(topic{outcome: Stuck, cause: why.cause, adapter: a, object: uint32(info.Number), op: op}, func() Finding {
			return r.finding(a, q, nameWait(waited), why)
		})
	}
	if work := info.Unsignaled; work != nil {
		if vain(info.SendCQ, q) {
			add(info.SendCQ, opOf(*work), explainUnsignaled(q, *work))
		} else if polledInVain(a, q) && info.SendCQ.Held() == 0 {
			add(nil, opOf(*work), explainUnsignaled(q, *work))
		}
	}
	if last := q.Serving().Opcode; last.Has(wire.Write) && last.Has(wire.Last) && !last.Has(wire.ImmDt) && info.RecvCQ.Wait() == misuse.TimedOut {
		add(info.RecvCQ, 0, explainPlainWrite(q))
	}
	for _, full := range slices.Compact([]*misuse.CQ{info.SendCQ, info.RecvCQ}) {
		if full.LastQP != info.Number || full.Armed() || full.Held() == 0 {
			continue
		}
		waits := []*misuse.CQ{info.SendCQ, info.RecvCQ, a.Monitor().LatestWait()}
		if i := slices.IndexFunc(waits, func(cq *misuse.CQ) bool { return vain(cq, q) }); i >= 0 {
			add(waits[i], 0, explainWrongCQ(full, q))
		} else if polledInVain(a, q) {
			add(nil, 0, explainWrongCQ(full, q))
		}
	}
}

// vain reports whether a wait on cq counts against q, which has no send outstanding.
func vain(cq *misuse.CQ, q inspect.QP) bool {
	switch wait, info := cq.Wait(), q.Info(); {
	case wait != misuse.Unanswered:
		return wait == misuse.TimedOut
	case cq == info.RecvCQ:
		return !q.AwaitsMessage()
	default:
		return cq == info.SendCQ || cq.LastQP == 0 // a CQ that has served another QP is likely to again
	}
}

func polledInVain(a *Adapter, q inspect.QP) bool { return a.Monitor().Polling() && !q.AwaitsMessage() }

// nameWait takes nil for a poll, whose CQ is not known.
func nameWait(cq *misuse.CQ) string {
	if cq == nil {
		return "polls of an empty CQ got nothing"
	}
	return "a wait on " + madeAt(nameCQ(cq.Number), cq.Origin) + " got nothing"
}

func explainUnsignaled(q inspect.QP, work inspect.Work) explanation {
	return explanation{cause: Unsignaled, text: fmt.Sprintf(
		"the %s succeeded, but it was unsignalled and so raises no completion; post the last request without Unsignaled", nameWork(q, work))}
}

func explainPlainWrite(q inspect.QP) explanation {
	return explanation{cause: WrongCQ, text: fmt.Sprintf(
		"an RDMA write arrived at %s, but a write completes only on its sender's CQ, unless it has an immediate value", nameQP(q))}
}

func explainWrongCQ(full *misuse.CQ, q inspect.QP) explanation {
	held := full.Held()
	return explanation{cause: WrongCQ, got: uint64(held), text: fmt.Sprintf(
		"it may be the wrong CQ, since %s holds %d and has the completions of %s", madeAt(nameCQ(full.Number), full.Origin), held, nameQP(q))}
}

// StoppedTime returns the finding for a synctest bubble in which goroutines wait for a mutex at those lines.
func StoppedTime(lines []string) Finding {
	return Finding{Outcome: Stuck, Cause: Mutex, CreatedAt: lines[0], Got: uint64(len(lines)), Count: 1, Sentence: fmt.Sprintf(
		"virtual time stands still, and the fabric with it: a goroutine waits for a mutex at %s, which package synctest does not count as being idle; "+
			"unlock the mutex before a wait or a sleep, or use a channel in its place", strings.Join(slices.Compact(lines), " and "))}
}
