// Package route is "doorbell route".
package route

import (
	"context"
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type report struct {
	From    ib.LID `json:"from_lid"`
	To      ib.LID `json:"to_lid"`
	SL      ib.SL  `json:"sl"`
	Hops    []hop  `json:"hops"`
	Reached bool   `json:"reached"`
	Error   string `json:"error,omitempty"` // why not
}

type hop struct {
	From  end      `json:"from"`
	To    end      `json:"to"`
	VL    *ib.VL   `json:"vl"` // nil if the port has no table to tell it
	Width ib.Width `json:"width"`
	Speed ib.Speed `json:"speed"`
}

type end struct {
	Type        ib.NodeType `json:"type"`
	GUID        ib.GUID     `json:"guid"`
	Description string      `json:"description"`
	LID         ib.LID      `json:"lid"`
	Port        ib.Port     `json:"port"`
}

// Command returns the command.
func Command() *cobra.Command {
	var (
		sl    uint8
		nodes [2]manage.Node
	)
	cmd := &cobra.Command{
		Use:   "route [FROM] TO",
		Short: "Trace the path between two ports, hop by hop",
		Long: `Trace the path between two ports through the switches' forwarding tables, as
ibtracert does. FROM is by default the local port. Where the path breaks, the
hops up to there are printed, and the exit code is 1. Of hosts with several
adapters, two on one rail are taken.

` + manage.NodeHelp,
		Example: `  doorbell route 8 12
  doorbell route --topology fattree:4 host-0-0-0 host-3-1-1 --sl 2`,
		Args: cobra.RangeArgs(1, 2),
	}
	cmd.Flags().Uint8VarP(&sl, "sl", "l", 0, "follow the packets of this service `LEVEL`, 0 to 15")
	check := func(args []string) (err error) {
		if ib.SL(sl) > ib.MaxSL {
			return fmt.Errorf("--sl is from 0 to %d, not %d", ib.MaxSL, sl)
		}
		for i, arg := range args {
			if nodes[len(nodes)-len(args)+i], err = manage.ParseNode(arg); err != nil {
				return err
			}
		}
		return nil
	}
	return manage.Bind(cmd, check, func(ctx context.Context, s *manage.Session) (err error) {
		r := report{SL: ib.SL(sl), Hops: []hop{}}
		if err := s.OnOneRail(ctx, &nodes[0], &nodes[1]); err != nil {
			return err
		}
		from, err := s.Resolve(ctx, nodes[0])
		if err != nil {
			return err
		}
		if r.From, err = s.ResolveLID(ctx, manage.Node{Target: from}); err != nil {
			return err
		}
		if r.To, err = s.ResolveLID(ctx, nodes[1]); err != nil {
			return err
		}
		if err = r.trace(ctx, s, from); err != nil {
			r.Error = err.Error()
		}
		r.Reached = err == nil
		if s.JSON {
			return errors.Join(err, s.WriteJSON(r))
		}
		return errors.Join(err, r.write(s.Stdout))
	})
}

// trace fills in the hops, up to the one that sends nothing on the SL.
func (r *report) trace(ctx context.Context, s *manage.Session, from umad.Target) error {
	hops, err := inspect.Trace(ctx, s.Port, from, r.To, s.Names)
	for _, link := range hops {
		h := hop{From: endOf(link.From), To: endOf(link.To), Width: link.Rate().Width, Speed: link.Rate().Speed}
		obstacle := inspect.NoObstacle
		if qos, err := link.From.ReadQoS(ctx, link.In); err == nil && qos.SLtoVL != nil {
			h.VL = &qos.SLtoVL[0].VLs[r.SL]
			obstacle = qos.Obstacle(*h.VL)
		}
		r.Hops = append(r.Hops, h)
		if obstacle != inspect.NoObstacle {
			return fmt.Errorf("%v maps SL %d to VL%d, which %s", link.From, r.SL, *h.VL, obstacle)
		}
	}
	return err
}

func endOf(p *inspect.Port) end {
	return end{p.Node.Info.NodeType, p.Node.Info.NodeGUID, p.Node.Description, p.Node.Home.LID, p.Number}
}

func (r *report) write(w io.Writer) error {
	if len(r.Hops) == 0 {
		if r.Reached {
			_, err := fmt.Fprintf(w, "LID %d and LID %d are the same port\n", r.From, r.To)
			return err
		}
		return nil
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOP\tFROM\tLID\tOUT\tLINK\tVL\tIN\tTO\tLID\tGUID")
	for i, h := range r.Hops {
		vl := "-"
		if h.VL != nil {
			vl = fmt.Sprint(*h.VL)
		}
		fmt.Fprintf(table, "%d\t%q\t%d\t%d\t%v%v\t%s\t%d\t%q\t%d\t%v\n", i+1, h.From.Description, h.From.LID, h.From.Port,
			h.Width, h.Speed, vl, h.To.Port, h.To.Description, h.To.LID, h.To.GUID)
	}
	return table.Flush()
}
