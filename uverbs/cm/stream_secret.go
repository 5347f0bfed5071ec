package cm

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

type (
	streamID [16]byte
	nonce    [16]byte
	tag      [16]byte // shows that its sender has the secret
)

// secret is known to the two ends of a stream alone. They agree on it by X25519,
// so it never crosses the fabric and no capture holds it.
type secret struct {
	id  streamID
	key []byte
}

func newPrivateKey(h host.Host) (*ecdh.PrivateKey, error) {
	seed := h.Secret()
	return ecdh.X25519().NewPrivateKey(seed[:])
}

func newNonce(h host.Host) nonce {
	random := h.Secret()
	return nonce(random[:])
}

func agreeOnSecret(ours *ecdh.PrivateKey, theirs [32]byte) (secret, error) {
	public, err := ecdh.X25519().NewPublicKey(theirs[:])
	if err != nil {
		return secret{}, err
	}
	shared, err := ours.ECDH(public)
	if err != nil {
		return secret{}, violation("the peer's public key is of no use: %v", err)
	}
	const idSize, keySize = len(streamID{}), 32
	derived, err := hkdf.Key(sha256.New, shared, nil, "doorbell stream 2", idSize+keySize)
	if err != nil {
		return secret{}, err
	}
	return secret{id: streamID(derived), key: derived[idSize:]}, nil
}

// A label keeps the tag of one message from passing for that of another.
type label string

const (
	labelResume label = "resume"
	labelLost   label = "lost"
	labelReply  label = "reply"
	labelProof  label = "proof"
)

func (s *secret) sign(l label, link uint64, n nonce) tag {
	mac := hmac.New(sha256.New, s.key)
	mac.Write(binary.BigEndian.AppendUint64([]byte(l), link))
	mac.Write(n[:])
	return tag(mac.Sum(nil))
}

// matches takes the same time wherever the bytes differ.
func (t tag) matches(b []byte) bool { return hmac.Equal(t[:], b) }
