package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"strconv"
)

// Every line ends with these members, in this order. The first line of a file
// has prev and key_id before them, so that the file can be checked alone.
const (
	prevMember    = `,"prev":"`
	keyIDMember   = `","key_id":"`
	replicaMember = `,"replica":"`
	seqMember     = `","seq":`
	macMember     = `,"mac":"`
	lineEnd       = "\"}\n"

	macDigits   = 2 * sha256.Size
	keyIDDigits = 8
)

// A mac is an HMAC-SHA256 in lower-case hex.
type mac [macDigits]byte

// A link is a place in a chain: the number and MAC of a record.
type link struct {
	seq uint64
	mac mac
}

// origin returns the link before a chain's first record.
func origin() link { return link{mac: mac(bytes.Repeat([]byte{'0'}, macDigits))} }

// A signer computes MACs under one key. It is not safe for concurrent use.
type signer struct {
	keyID string
	hmac  hash.Hash
	// Scratch space, which would otherwise be allocated for each record.
	previous mac
	sum      [sha256.Size]byte
}

func newSigner(key []byte) *signer {
	s := &signer{hmac: hmac.New(sha256.New, key)}
	s.hmac.Write([]byte("bergway audit key id"))
	s.keyID = hex.EncodeToString(s.hmac.Sum(nil))[:keyIDDigits]
	return s
}

func newSigners(keys [][]byte) map[string]*signer {
	signers := map[string]*signer{}
	for _, key := range keys {
		s := newSigner(key)
		signers[s.keyID] = s
	}
	return signers
}

// sign returns the MAC of text as the successor of previous.
func (s *signer) sign(previous mac, text []byte) (result mac) {
	s.previous = previous
	s.hmac.Reset()
	s.hmac.Write(s.previous[:])
	s.hmac.Write(text)
	hex.Encode(result[:], s.hmac.Sum(s.sum[:0]))
	return result
}

// appendLine completes an open JSON object as the line that follows head.
func (s *signer) appendLine(b, object []byte, replica string, head link, startsFile bool) ([]byte, link) {
	start := len(b)
	b = append(b, object...)
	if startsFile {
		b = append(append(b, prevMember...), head.mac[:]...)
		b = append(append(append(b, keyIDMember...), s.keyID...), '"')
	}
	b = append(append(b, replicaMember...), replica...)
	b = strconv.AppendUint(append(b, seqMember...), head.seq+1, 10)
	next := link{seq: head.seq + 1, mac: s.sign(head.mac, b[start:])}
	b = append(append(b, macMember...), next.mac[:]...)
	return append(b, lineEnd...), next
}

// A line is a record's text, taken apart from its end.
type line struct {
	link
	signed []byte // what the MAC covers
	object []byte // what comes before the replica
}

// parseLine reports false unless text ends as a line of this replica does.
func parseLine(text []byte, replica string) (line, bool) {
	rest, ok := bytes.CutSuffix(text, []byte(lineEnd))
	if !ok {
		return line{}, false
	}
	signed, digits, ok := cutMember(rest, macMember, macDigits)
	if !ok {
		return line{}, false
	}
	colon := bytes.LastIndexByte(signed, ':')
	seq, err := strconv.ParseUint(string(signed[colon+1:]), 10, 64)
	rest, ok = bytes.CutSuffix(signed[:colon+1], []byte(seqMember))
	if err != nil || !ok {
		return line{}, false
	}
	object, name, ok := cutMember(rest, replicaMember, len(replica))
	return line{link{seq, mac(digits)}, signed, object}, ok && string(name) == replica
}

// fileStart returns the members that only a file's first line has.
func (l line) fileStart() (previous mac, keyID string, ok bool) {
	rest, id, ok := cutMember(bytes.TrimSuffix(l.object, []byte{'"'}), keyIDMember, keyIDDigits)
	if !ok {
		return mac{}, "", false
	}
	_, digits, ok := cutMember(rest, prevMember, macDigits)
	if !ok {
		return mac{}, "", false
	}
	return mac(digits), string(id), true
}

// cutMember cuts prefix and a value of the given size from the end of text.
func cutMember(text []byte, prefix string, size int) (rest, value []byte, ok bool) {
	start := len(text) - size - len(prefix)
	if start < 0 || string(text[start:start+len(prefix)]) != prefix {
		return nil, nil, false
	}
	return text[:start], text[len(text)-size:], true
}
