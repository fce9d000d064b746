package mask

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"math"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go/format"

	"github.com/bergway/bergway/internal/model"
)

const minSecretLength = 16

// secrets are what the hashes that cannot be guessed depend on.
type secrets struct{ salt, hashKey []byte }

// masker returns the conversion that applies an action to a non-null value of a
// table's form. It is for one goroutine. The two actions that ignore the value,
// replace-with-null and mask-to-fixed-value, are the planner's.
func (s secrets) masker(action model.Action, f form) (conversion, error) {
	hashable := f.kind == kindString || f.kind == kindInteger || f.kind == kindBinary && f.physical == format.ByteArray
	dated := f.kind == kindDate || f.kind == kindTimestamp
	switch {
	case action == model.MaskAlphanum && f.kind == kindString:
		return func(out, v []byte) ([]byte, bool) { return appendRedacted(out, v), true }, nil
	case action == model.ShowFirst4 && f.kind == kindString:
		return showFirst4, nil
	case action == model.ShowLast4 && f.kind == kindString:
		return showLast4, nil
	case (action == model.TruncateToYear || action == model.TruncateToMonth) && dated:
		return truncator(f, action == model.TruncateToYear), nil
	case action == model.SHA256Global && hashable:
		return hasher(f, sha256.New(), nil), nil
	case action == model.SHA256QueryLocal && hashable:
		if len(s.salt) < minSecretLength {
			return nil, cannotMask("%s needs a salt of at least %d bytes", action, minSecretLength)
		}
		return hasher(f, sha256.New(), s.salt), nil
	case action == model.KeyedHash && hashable:
		if len(s.hashKey) < minSecretLength {
			return nil, cannotMask("%s needs a key of at least %d bytes", action, minSecretLength)
		}
		return hasher(f, hmac.New(sha256.New, s.hashKey), nil), nil
	}
	return nil, errUnfit(action)
}

func isHash(action model.Action) bool {
	return action == model.SHA256Global || action == model.SHA256QueryLocal || action == model.KeyedHash
}

func errUnfit(action model.Action) error {
	return cannotMask("the action %q does not apply to the column's type", action)
}

// redactedASCII has what mask-alphanum makes of each ASCII character.
const redactedASCII = "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx" +
	"xxxxxxxx()xx,-.xnnnnnnnnnnxxxxxx" +
	"@xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx" +
	"xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx"

// appendRedacted counts a byte that is not valid UTF-8 as one code point.
func appendRedacted(out, text []byte) []byte {
	start := len(out)
	out = resize(out, start+len(text))
	redacted, all := out[start:][:len(text)], byte(0)
	for i, c := range text {
		redacted[i], all = redactedASCII[c%utf8.RuneSelf], all|c
	}
	if all < utf8.RuneSelf {
		return out
	}
	n := 0
	for i := 0; i < len(text); n++ {
		if c := text[i]; c < utf8.RuneSelf {
			redacted[n] = redactedASCII[c]
			i++
			continue
		}
		_, size := utf8.DecodeRune(text[i:])
		redacted[n] = 'x'
		i += size
	}
	return out[:start+n]
}

func showFirst4(out, text []byte) ([]byte, bool) {
	cut := 0
	for range 4 {
		_, size := utf8.DecodeRune(text[cut:])
		cut += size
	}
	return appendRedacted(append(out, text[:cut]...), text[cut:]), true
}

func showLast4(out, text []byte) ([]byte, bool) {
	cut := len(text)
	if cut >= 4 && text[cut-1]|text[cut-2]|text[cut-3]|text[cut-4] < utf8.RuneSelf {
		cut -= 4
	} else {
		for range 4 {
			_, size := utf8.DecodeLastRune(text[:cut])
			cut -= size
		}
	}
	return append(appendRedacted(out, text[:cut]), text[cut:]...), true
}

func hasher(f form, h hash.Hash, salt []byte) conversion {
	digest := make([]byte, 0, sha256.Size)
	return func(out, v []byte) ([]byte, bool) {
		h.Reset()
		if salt != nil {
			h.Write(salt)
		}
		h.Write(v)
		digest = h.Sum(digest[:0])
		switch f.kind {
		case kindString:
			return hex.AppendEncode(out, digest), true
		case kindInteger:
			return append(out, digest[:f.width]...), true
		}
		return append(out, digest...), true
	}
}

// truncator gives the type's least value where the year or month began before that.
func truncator(f form, toYear bool) conversion {
	const secondsPerDay = int64(day / time.Second)
	ticksPerDay := int64(day / f.unit)
	return func(out, v []byte) ([]byte, bool) {
		days := floorDiv(readInteger(v), ticksPerDay)
		date := time.Unix(days*secondsPerDay, 0).UTC()
		if toYear {
			days -= int64(date.YearDay() - 1)
		} else {
			days -= int64(date.Day() - 1)
		}
		ticks, ok := rescale(days, day, f.unit)
		if f.width == 4 {
			ticks = max(ticks, math.MinInt32)
		} else if !ok {
			ticks = math.MinInt64
		}
		return appendInteger(out, ticks, f.width), true
	}
}

// fixedValue is what mask-to-fixed-value gives for a primitive, or nil if it has none.
func fixedValue(f form) []byte {
	switch f.kind {
	case kindString:
		return []byte("XXXXXXXX")
	case kindGeo:
		return nil
	}
	return make([]byte, f.width)
}
