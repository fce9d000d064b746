// Package keys derives a separate key for each purpose from the gateway's secret key,
// and seals values that only a gateway may open.
package keys

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/bergway/bergway/internal/model"
)

// A Ring holds the current secret key, and older ones that are still accepted.
type Ring struct{ secrets []model.Secret }

// NewRing returns a ring that writes with current and also reads with previous.
func NewRing(current model.Secret, previous ...model.Secret) *Ring {
	return &Ring{secrets: append([]model.Secret{current}, previous...)}
}

// Key returns the current 32-byte key for a purpose.
func (r *Ring) Key(purpose string) []byte { return r.Keys(purpose)[0] }

// Keys returns every accepted key for a purpose, the current one first.
func (r *Ring) Keys(purpose string) [][]byte {
	derived := make([][]byte, len(r.secrets))
	for i, secret := range r.secrets {
		mac := hmac.New(sha256.New, []byte(secret.Reveal()))
		mac.Write([]byte("bergway/v1/" + purpose))
		derived[i] = mac.Sum(nil)
	}
	return derived
}

// ErrNotSealed reports text that no key of the ring sealed for this purpose.
var ErrNotSealed = errors.New("not sealed by this gateway")

// A Sealer encrypts and authenticates values for one purpose.
type Sealer struct{ ciphers []cipher.AEAD }

// Sealer returns the sealer for a purpose.
func (r *Ring) Sealer(purpose string) *Sealer {
	sealer := &Sealer{}
	for _, key := range r.Keys(purpose) {
		aead, err := chacha20poly1305.NewX(key)
		if err != nil {
			panic(err) // derived keys always have the right length
		}
		sealer.ciphers = append(sealer.ciphers, aead)
	}
	return sealer
}

// Seal returns plain as text that is safe in a URL or a header.
func (s *Sealer) Seal(plain []byte) string {
	nonce := make([]byte, chacha20poly1305.NonceSizeX)
	_, _ = rand.Read(nonce) // never fails
	return base64.RawURLEncoding.EncodeToString(s.ciphers[0].Seal(nonce, nonce, plain, nil))
}

// Open reverses Seal, under any key of the ring.
func (s *Sealer) Open(text string) ([]byte, error) {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(sealed) < chacha20poly1305.NonceSizeX {
		return nil, ErrNotSealed
	}
	nonce, box := sealed[:chacha20poly1305.NonceSizeX], sealed[chacha20poly1305.NonceSizeX:]
	for _, aead := range s.ciphers {
		if plain, err := aead.Open(nil, nonce, box, nil); err == nil {
			return plain, nil
		}
	}
	return nil, ErrNotSealed
}
