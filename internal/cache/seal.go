package cache

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/klauspost/compress/s2"
	"golang.org/x/crypto/chacha20poly1305"
)

// An entry in Redis is
//
//	version (1) | stamp (8) | nonce (24) | ciphertext
//
// under XChaCha20-Poly1305, whose random nonces are safe for any number of
// entries. The version, the stamp and the entry's key are authenticated too.
// The plaintext is
//
//	filled, in Unix ns (8) | ttl, in ns (8) | length of ETag (4) | ETag | body, in S2
const (
	entryVersion   = 1
	headerSize     = 1 + 8
	fixedPlainSize = 8 + 8 + 4
	minKeySize     = 32
)

var errBadEntry = errors.New("cache: an entry is damaged, or of another version or key")

// A sealer encrypts entries and hides their names, under one secret key.
type sealer struct {
	aead    cipher.AEAD
	prefix  string
	nameKey []byte
}

func newSealers(kind string, current []byte, previous [][]byte) ([]*sealer, error) {
	var sealers []*sealer
	for _, key := range append([][]byte{current}, previous...) {
		if len(key) < minKeySize {
			return nil, fmt.Errorf("a cache key has %d bytes, and needs %d", len(key), minKeySize)
		}
		derived, err := hkdf.Key(sha256.New, key, nil, "bergway cache 1 "+kind, 2*chacha20poly1305.KeySize)
		if err != nil {
			return nil, fmt.Errorf("deriving cache keys: %w", err)
		}
		aead, err := chacha20poly1305.NewX(derived[:chacha20poly1305.KeySize])
		if err != nil {
			return nil, fmt.Errorf("making the cache's cipher: %w", err)
		}
		sealers = append(sealers, &sealer{aead: aead, prefix: "bergway:1:" + kind + ":", nameKey: derived[chacha20poly1305.KeySize:]})
	}
	return sealers, nil
}

func (s *sealer) redisKey(key string) string {
	mac := hmac.New(sha256.New, s.nameKey)
	mac.Write([]byte(key))
	return s.prefix + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

// seal returns nil for a body that is too large to compress.
func (s *sealer) seal(key string, e *entry) []byte {
	if s2.MaxEncodedLen(len(e.value.Body)) < 0 {
		return nil
	}
	body := s2.Encode(nil, e.value.Body)
	start := headerSize + s.aead.NonceSize()
	sealed := make([]byte, start, start+fixedPlainSize+len(e.value.ETag)+len(body)+s.aead.Overhead())
	sealed[0] = entryVersion
	binary.BigEndian.PutUint64(sealed[1:], e.stamp)
	nonce := sealed[headerSize:start]
	_, _ = rand.Read(nonce) // never fails

	plain := binary.BigEndian.AppendUint64(sealed[start:], uint64(e.filled.UnixNano()))
	plain = binary.BigEndian.AppendUint64(plain, uint64(e.ttl))
	plain = binary.BigEndian.AppendUint32(plain, uint32(len(e.value.ETag)))
	plain = append(append(plain, e.value.ETag...), body...)
	return s.aead.Seal(sealed, nonce, plain, associatedData(sealed, key))
}

// open returns no entry and no error for one of another stamp.
func (s *sealer) open(key string, stamp uint64, sealed []byte) (*entry, error) {
	start := headerSize + s.aead.NonceSize()
	if len(sealed) < start || sealed[0] != entryVersion {
		return nil, errBadEntry
	}
	if binary.BigEndian.Uint64(sealed[1:]) != stamp {
		return nil, nil
	}
	plain, err := s.aead.Open(nil, sealed[headerSize:start], sealed[start:], associatedData(sealed, key))
	if err != nil || len(plain) < fixedPlainSize {
		return nil, errBadEntry
	}
	etagSize, rest := uint64(binary.BigEndian.Uint32(plain[16:])), plain[fixedPlainSize:]
	if etagSize > uint64(len(rest)) {
		return nil, errBadEntry
	}
	body, err := s2.Decode(nil, rest[etagSize:])
	if err != nil {
		return nil, errBadEntry
	}
	// The age moves to this process's monotonic clock. A writer whose clock is
	// ahead cannot make it negative.
	now := time.Now()
	age := max(0, now.Sub(time.Unix(0, int64(binary.BigEndian.Uint64(plain)))))
	return &entry{
		value:  Value{Body: body, ETag: string(rest[:etagSize])},
		stamp:  stamp,
		filled: now.Add(-age),
		ttl:    time.Duration(binary.BigEndian.Uint64(plain[8:])),
	}, nil
}

func associatedData(sealed []byte, key string) []byte {
	return append(sealed[:headerSize:headerSize], key...)
}
