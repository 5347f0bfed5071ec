// Package sa asks a subnet's administrator for paths, records and multicast
// groups (IBA vol. 1, 15.2.5).
//
// A query is an example of the record that is wanted: every field that is not
// zero must match, and the component mask follows from that. To match a zero
// too, name its field. An answer with a status becomes an error in words, which
// matches that [mad.Status], such as [mad.StatusNoRecords].
package sa

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Client asks through one port, and follows the subnet manager if it moves.
// It is safe for concurrent use.
type Client struct {
	Port *umad.Port
	// SMKey makes requests trusted. Without it, the SA refuses or blanks
	// P_Key tables and other secrets.
	SMKey uint64
}

// Record is a pointer to one of package mad's records.
type Record[R any] interface {
	*R
	mad.Attribute
}

// Table returns all records like the example: those that agree in its nonzero
// fields, and in the fields named by also. None is no error.
func Table[R any, P Record[R]](ctx context.Context, c *Client, example R, also ...string) ([]R, error) {
	found, err := c.Query(ctx, mad.GetTable, P(&example), also...)
	if err != nil {
		return nil, err
	}
	records := make([]R, len(found))
	for i, record := range found {
		records[i] = *record.(P)
	}
	return records, nil
}

// Get is like [Table] for exactly one record.
func Get[R any, P Record[R]](ctx context.Context, c *Client, example R, also ...string) (R, error) {
	return one[R, P](ctx, c, mad.Get, example, also...)
}

func one[R any, P Record[R]](ctx context.Context, c *Client, method mad.Method, example R, also ...string) (record R, err error) {
	found, err := c.Query(ctx, method, P(&example), also...)
	if err != nil {
		return record, err
	}
	return *found[0].(P), nil
}

// Query sends example with any method, and returns the records of the answer,
// which have example's type. Only GetTable can return none, or several.
func (c *Client) Query(ctx context.Context, method mad.Method, example mad.Attribute, also ...string) ([]mad.Attribute, error) {
	layout := example.Layout()
	request, err := c.request(method, example, also)
	if err != nil {
		return nil, err
	}
	answer, err := c.Port.AskSA(ctx, request)
	if err != nil {
		return nil, err
	}
	if answer.Method() != method.Response() {
		return nil, fmt.Errorf("%v: the SA answered with %v", request, answer)
	}
	var records []mad.Attribute
	for encoded := range answer.Records() {
		record := layout.New()
		if err := record.Decode(encoded); err != nil {
			return nil, fmt.Errorf("%v: the SA's answer is malformed: %w", request, err)
		}
		records = append(records, record)
	}
	return records, nil
}

func (c *Client) request(method mad.Method, example mad.Attribute, also []string) (mad.Message, error) {
	layout := example.Layout()
	if mad.LayoutOf(mad.ClassSA, layout.ID) != layout {
		return nil, fmt.Errorf("%s is not a record of the SA", layout.Name)
	}
	request := mad.New(mad.ClassSA, method, example, 0)
	header := mad.SAHeader{SMKey: mad.Hex64(c.SMKey), ComponentMask: layout.Nonzero(request.Data())}
	for _, name := range also {
		field, ok := layout.Field(name)
		if !ok {
			return nil, fmt.Errorf("%s has no field %q", layout.Name, name)
		}
		header.ComponentMask |= field.Mask
	}
	header.Encode(request[mad.ClassHeaderOffset:])
	return request, nil
}
