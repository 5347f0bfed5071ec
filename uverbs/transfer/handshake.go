package transfer

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"slices"
)

// Each end sends a nonce, and then proves that it has the secret by a MAC of both.
// The dialler proves it first, so a stranger who dials learns nothing.

const version = 1

func (e *Engine) hello() message {
	nonce := e.host.Secret()
	return message{Kind: kindHello, Version: version, Nonce: nonce[:]}
}

func (e *Engine) prove(as kind, dialler, listener message) []byte {
	mac := hmac.New(sha256.New, e.config.Secret)
	mac.Write(slices.Concat([]byte("doorbell transfer "+as), dialler.Nonce, listener.Nonce))
	return mac.Sum(nil)
}

// expect reads the handshake's next message.
func (c *control) expect(want kind) (message, error) {
	m, err := c.read()
	switch {
	case err != nil:
		return m, err
	case m.Refusal != "":
		return m, fmt.Errorf("%w: %w", ErrRefused, m.refusal())
	case m.Kind != want, want == kindHello && (m.Version != version || len(m.Nonce) != sha256.Size):
		return m, errProtocol
	}
	return m, nil
}

// until ends the connection if ctx ends before stop is called.
func (c *control) until(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })
}

// introduce is the dialler's side. It returns the listener's welcome.
func (e *Engine) introduce(c *control, link uint64) (message, error) {
	ours := e.hello()
	if err := c.write(ours); err != nil {
		return message{}, err
	}
	theirs, err := c.expect(kindHello)
	if err != nil {
		return message{}, err
	}
	if err := c.write(message{Kind: kindProof, Proof: e.prove(kindProof, ours, theirs), Link: link}); err != nil {
		return message{}, err
	}
	welcome, err := c.expect(kindWelcome)
	switch {
	case err != nil:
	case !hmac.Equal(welcome.Proof, e.prove(kindWelcome, ours, theirs)):
		err = fmt.Errorf("%w: the peer does not have this engine's secret", ErrRefused)
	case len(welcome.Rails) == 0 || len(welcome.Rails) > maxRails:
		err = errProtocol
	}
	return welcome, err
}

// admit is the listener's side. It returns the dialler's link, and the proof for the welcome.
func (e *Engine) admit(c *control) (link uint64, proof []byte, err error) {
	refuse := func(why string) error {
		_ = c.write(message{Kind: kindReply, Refusal: why}) // a courtesy
		return ErrRefused
	}
	theirs, err := c.expect(kindHello)
	if err != nil {
		return 0, nil, refuse(fmt.Sprintf("this is a transfer engine of version %d", version))
	}
	if e.config.Admit != nil && !e.config.Admit(c.conn.RemoteAddr()) {
		return 0, nil, refuse("this address is not let in")
	}
	ours := e.hello()
	if err := c.write(ours); err != nil {
		return 0, nil, err
	}
	m, err := c.expect(kindProof)
	if err != nil {
		return 0, nil, err
	}
	if !hmac.Equal(m.Proof, e.prove(kindProof, theirs, ours)) {
		return 0, nil, refuse("the secrets differ")
	}
	return m.Link, e.prove(kindWelcome, theirs, ours), nil
}
