package mask

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/bergway/bergway/internal/model"
)

type vector struct {
	Action  model.Action
	Type    string
	In, Out any
}

func masked(id int, action model.Action) model.Restrictions {
	return model.Restrictions{Masks: []model.Mask{{FieldID: id, Action: action}}}
}

// fromJSON reads a value as table metadata spells it.
func fromJSON(t *testing.T, typ string, v any) any {
	text := fmt.Sprint(v)
	switch {
	case v == nil || typ == "string" || typ == "boolean":
		return v
	case typ == "int" || typ == "long":
		n, err := json.Number(text).Int64()
		check(t, err)
		return n
	case typ == "double" || typ == "float":
		f, err := json.Number(text).Float64()
		check(t, err)
		return f
	case strings.HasPrefix(typ, "decimal"):
		digits, _ := new(big.Int).SetString(strings.ReplaceAll(text, ".", ""), 10)
		return digits
	case typ == "date" || strings.HasPrefix(typ, "time"):
		switch typ {
		case "date":
			text += "T00:00:00"
		case "time":
			text = "1970-01-01T" + text
		}
		if !strings.Contains(typ, "tz") {
			text += "Z"
		}
		instant, err := time.Parse(time.RFC3339, text)
		check(t, err)
		return fromTime(typ, instant)
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	check(t, err)
	return string(raw)
}

// checkVectors masks each value where the file has it, and where it is a default.
func checkVectors(t *testing.T, vectors []vector) {
	other := writeFile(t, []iceberg.NestedField{optional(9, "other", iceberg.Int32Type{})}, []record{{}})
	for _, v := range vectors {
		t.Run(fmt.Sprint(v.Action, " ", v.Type, " ", v.In), func(t *testing.T) {
			schema := parseSchema(t, fmt.Sprintf(`{"id":1,"name":"c","required":false,"type":%q}`, v.Type))
			job, want := Job{Schema: schema}, []record{{1: fromJSON(t, v.Type, v.Out)}}
			if v.Action != "" {
				job.Restrictions = masked(1, v.Action)
			}
			out, _ := mustRewrite(t, writeFile(t, schema.Fields(), []record{{1: fromJSON(t, v.Type, v.In)}}), job)
			wantRows(t, out, want)

			field := schema.Field(0)
			field.InitialDefault = v.In
			job.Schema = iceberg.NewSchema(0, field)
			out, _ = mustRewrite(t, other, job)
			wantRows(t, out, want)
		})
	}
}

func TestSharedVectors(t *testing.T) {
	shared := os.Getenv("BERGWAY_SHARED")
	if shared == "" {
		t.Skip("BERGWAY_SHARED is not set")
	}
	data, err := os.ReadFile(filepath.Join(shared, "testdata", "mask-vectors.json"))
	check(t, err)
	var file struct{ Vectors []vector }
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	check(t, decoder.Decode(&file))
	if len(file.Vectors) == 0 {
		t.Fatal("there are no vectors")
	}
	checkVectors(t, file.Vectors)
}

func TestActions(t *testing.T) {
	checkVectors(t, []vector{
		{model.MaskAlphanum, "string", "Ana_7 (x), a-b@c.d\t", "xxxxnx(x),xx-x@x.xx"},
		{model.ShowFirst4, "string", "ñandú 12", "ñandxxnn"},
		{model.ShowLast4, "string", "12 ñandú", "nnxxandú"},
		{model.ShowLast4, "string", "añ", "añ"},
		// The digests are from Python's hashlib and hmac.
		{model.SHA256Global, "string", "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
		{model.SHA256Global, "int", json.Number("7"), json.Number("1514103272")},
		{model.SHA256QueryLocal, "string", "abc", "127c9819dd1eeefb6ce40cd48d9f64748040a4fa9f0695b195a7c05cc788f04e"},
		{model.KeyedHash, "binary", "616263", "987b5c858702052fda40067178fe9b0c6fb039e55c67264560b2005555283cdd"},
		{model.KeyedHash, "long", json.Number("9007199254740993"), json.Number("-8479145396778755723")},
		{model.TruncateToYear, "date", "1900-12-31", "1900-01-01"},
		{model.TruncateToMonth, "timestamptz_ns", "2000-03-01T01:00:00.000000001+02:00", "2000-02-01T00:00:00+00:00"},
		{model.MaskToFixedValue, "time", "10:11:12", "00:00:00"},
		{model.MaskToFixedValue, "decimal(30,1)", nil, "0.0"},
		{model.ReplaceWithNull, "uuid", "00112233-4455-6677-8899-aabbccddeeff", nil},
	})
}

func TestDefaultsOfEachType(t *testing.T) {
	var vectors []vector
	for typ, value := range map[string]any{
		"boolean": true, "int": -3.0, "long": json.Number("-9007199254740993"), "float": 1.5, "double": json.Number("-2e100"),
		"decimal(5,2)": "-14.20", "decimal(30,0)": "-123456789012345678901234567890", "date": "1969-11-16", "time": "22:31:08.123456",
		"timestamp": "1917-11-16T22:31:08.123456", "timestamptz": "2017-11-16T22:31:08+00:00", "timestamp_ns": "2017-11-16T22:31:08.123456789",
		"string": "", "uuid": "00112233-4455-6677-8899-aabbccddeeff", "fixed[2]": "00FF", "binary": "",
	} {
		vectors = append(vectors, vector{Type: typ, In: value, Out: value})
	}
	checkVectors(t, vectors)
}

func TestTruncationStopsAtTheLeastValue(t *testing.T) {
	fields := []iceberg.NestedField{optional(1, "at", iceberg.TimestampNsType{})}
	out, _ := mustRewrite(t, writeFile(t, fields, []record{{1: int64(math.MinInt64 + 12345)}}),
		Job{Schema: iceberg.NewSchema(0, fields...), Restrictions: masked(1, model.TruncateToYear)})
	wantRows(t, out, []record{{1: int64(math.MinInt64)}})
}
