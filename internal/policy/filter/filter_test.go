package filter_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/policy/filter"
)

const schema = `{"fields":[
 {"id":1,"name":"s","type":"string"}, {"id":2,"name":"i","type":"int"}, {"id":3,"name":"l","type":"long"},
 {"id":4,"name":"f","type":"float"}, {"id":5,"name":"d","type":"double"}, {"id":6,"name":"money","type":"decimal(5, 2)"},
 {"id":7,"name":"date","type":"date"}, {"id":8,"name":"ts","type":"timestamp"}, {"id":9,"name":"tz","type":"timestamptz"},
 {"id":10,"name":"ns","type":"timestamptz_ns"}, {"id":11,"name":"t","type":"time"}, {"id":12,"name":"b","type":"boolean"},
 {"id":13,"name":"u","type":"uuid"}, {"id":14,"name":"bin","type":"binary"}, {"id":15,"name":"fx","type":"fixed[2]"},
 {"id":16,"name":"home","type":{"type":"struct","fields":[{"id":17,"name":"in","type":"string"}]}},
 {"id":18,"name":"tags","type":{"type":"list","element-id":19,"element":"string"}},
 {"id":20,"name":"größe der \"x\"","type":"int"}, {"id":21,"name":"shape","type":"geometry"}]}`

func columns(t testing.TB) *model.Columns {
	t.Helper()
	c, err := model.ParseColumns([]json.RawMessage{[]byte(schema)}, 0)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func bind(c *model.Columns, where string) (*model.Expr, error) {
	f, err := filter.Parse(where)
	if err != nil {
		return nil, err
	}
	attributes := map[string][]string{
		"regions": {"UK", "EU", "UK"}, "none": {}, "level": {"3"}, "half": {"5.5"}, "role": {"admin"},
		"quote": {"x' OR 1=1"}, "percent": {"50%_"}, "custom:dept": {"hr"},
	}
	return f.Bind(func(column filter.Column) (*model.Field, error) {
		for _, field := range c.All {
			if field.Path == column.Path {
				return field, nil
			}
		}
		return nil, fmt.Errorf("no column %s", column)
	}, attributes)
}

// The interop suite compares the rows that these keep with DuckDB's.
var bindings = []struct{ where, want string }{
	{`s = 'it''s'`, `s = 'it''s'`},
	{`not s = 'a' and i < 3 or b`, `(i < 3 AND s <> 'a') OR b = true`},
	{`NOT (i < 3 OR NOT NOT s IS NULL)`, `i >= 3 AND s IS NOT NULL`},
	{`3 < i`, `i > 3`},
	{`i NOT BETWEEN -1 AND +1`, `i < -1 OR i > 1`},
	{`s IN :regions`, `s IN ('EU', 'UK')`},
	{`s NOT IN (:regions, 'CH')`, `s NOT IN ('CH', 'EU', 'UK')`},
	{`s IN :none`, `FALSE`},
	{`s NOT IN :none`, `s IS NOT NULL`},
	{`s IN ('a', NULL)`, `s IN ('a')`},
	{`s NOT IN ('a', NULL)`, `FALSE`},
	{`NOT (s = NULL)`, `FALSE`},
	{`s = :quote`, `s = 'x'' OR 1=1'`},
	{`s = :"custom:dept"`, `s = 'hr'`},
	{`starts_with(s, :percent)`, `starts_with(s, '50%_')`},
	{`s NOT LIKE 'é%'`, `NOT starts_with(s, 'é')`},
	{`s LIKE 'a!_b!%%' ESCAPE '!'`, `starts_with(s, 'a_b%')`},
	{`s LIKE 'plain'`, `s = 'plain'`},
	{`i <= :level`, `i <= 3`},
	{`'admin' IN :role OR s = 'a'`, `TRUE`},
	{`:level > 10 OR s = 'a'`, `s = 'a'`},
	{`i < 2.5`, `i <= 2`},
	{`i >= -2.5`, `i > -3`},
	{`i = 2.5`, `FALSE`},
	{`i <> 2.5`, `i IS NOT NULL`},
	{`i < 3000000000`, `i <= 2147483647`},
	{`i > -3000000000`, `i IS NOT NULL`},
	{`l = 9007199254740993`, `l = 9007199254740993`},
	{`money > 1.005`, `money > 1.00`},
	{`money IN (-0.05, 1000, 1e2)`, `money IN (-0.05, 100.00)`},
	{`d > 1`, `d > 1.0 OR isnan(d)`},
	{`NOT d > 1`, `NOT isnan(d) AND d <= 1.0`},
	{`d = 0`, `NOT isnan(d) AND d IN (-0.0, 0.0)`},
	{`d < 0`, `NOT isnan(d) AND d < -0.0`},
	{`d = 'NaN'`, `isnan(d)`},
	{`NOT isnan(d)`, `NOT isnan(d)`},
	{`f < 'Infinity'`, `NOT isnan(f) AND f <= 3.4028234663852886e+38`},
	{`f = 0.1`, `NOT isnan(f) AND f = 0.10000000149011612`},
	{`f = 1e-1`, `FALSE`},
	{`date >= DATE '2024-02-29'`, `date >= '2024-02-29'`},
	{`date < TIMESTAMP '1969-12-31 12:00:00'`, `date <= '1969-12-31'`},
	{`ts > '2024-01-01'`, `ts > '2024-01-01T00:00:00.000000'`},
	{`tz = TIMESTAMPTZ '2024-01-01 00:30:00+05:30'`, `tz = '2023-12-31T19:00:00.000000+00:00'`},
	{`ns > '2024-01-01T00:00:00.000000001Z'`, `ns > '2024-01-01T00:00:00.000000001+00:00'`},
	{`ns > DATE '1500-01-01'`, `ns IS NOT NULL`},
	{`t < TIME '17:30'`, `t < '17:30:00.000000'`},
	{`u = 'EB26BDB1-A1D8-4AA6-990E-DA940875492C'`, `u = 'eb26bdb1-a1d8-4aa6-990e-da940875492c'`},
	{`bin = x'0aff' AND fx <> X'0000'`, `bin = X'0AFF' AND fx <> X'0000'`},
	{`home.in = 'x'`, `home."in" = 'x'`},
	{`"größe der ""x""" = 1`, `"größe der ""x""" = 1`},
	{`shape IS NULL`, `shape IS NULL`},
}

func TestBind(t *testing.T) {
	c := columns(t)
	for _, test := range bindings {
		e, err := bind(c, test.where)
		if err != nil {
			t.Errorf("%s: %v", test.where, err)
		} else if got := filter.Format(e, c); got != test.want {
			t.Errorf("%s\n got %s\nwant %s", test.where, got, test.want)
		}
	}
}

func TestComparisonsAreGuarded(t *testing.T) {
	e, err := bind(columns(t), `NOT d = 1`)
	if err != nil {
		t.Fatal(err)
	}
	const d = `{"type":"reference","id":5}`
	want := `{"type":"and","left":{"type":"not-null","child":` + d + `},"right":{"type":"or","left":{"type":"is-nan","child":` + d +
		`},"right":{"type":"not-eq","left":` + d + `,"right":{"type":"literal","value":1.0}}}}`
	if got := string(filter.AppendJSON(nil, e)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestWhatCannotBind(t *testing.T) {
	for where, want := range map[string]string{
		`TRUE OR s = :missing`:          `no attribute "missing"`,
		`FALSE AND gone = 1`:            "no column gone",
		`s = :regions`:                  "has 3 values",
		`s = :none`:                     "has 0 values",
		`i = :quote`:                    `the attribute "quote" does not fit the column "i"`,
		`i = :half`:                     `the attribute "half" does not fit`,
		`s = 1234567`:                   `the value at 1:5 of the filter does not fit the column "s"`,
		`ts = '2024-01-01 00:00:00+02'`: "does not fit",
		`fx = X'00'`:                    "does not fit",
		`i LIKE '1%'`:                   "only text has a prefix",
		`isnan(i)`:                      "needs a float",
		`u < 'eb26bdb1-a1d8-4aa6-990e-da940875492c'`: "how those sort",
		`home IS NULL`:       "is a struct",
		`tags.element = 'a'`: "inside a list",
		`:role > 3`:          "cannot be compared",
	} {
		_, err := bind(columns(t), where)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", where, err, want)
		} else if strings.Contains(err.Error(), "1=1") || strings.Contains(err.Error(), "1234567") {
			t.Errorf("%s: the error shows a value: %v", where, err)
		}
	}
}

func TestSyntaxErrorsAreLocated(t *testing.T) {
	deep := strings.Repeat("(", filter.MaxDepth+1) + "b" + strings.Repeat(")", filter.MaxDepth+1)
	for where, want := range map[string]string{
		" ":                        "1:2: the filter is empty",
		"s = ":                     "1:5: the filter ends too soon",
		"(s = 'a'":                 "1:9: the filter ends too soon",
		"s = 'a":                   "1:5: the quote ' is never closed",
		"s = 'é' AND\n  i === 3":   `2:7: unexpected "="`,
		"s = 'é' AND AND":          `1:13: unexpected "AND"`,
		"s = 'a'; DROP TABLE x":    `1:8: unexpected ";"`,
		"lower(s) = 'a'":           `1:6: unexpected "(s)"`,
		"i + 1 = 2":                `1:3: unexpected "+"`,
		"s IN ()":                  `1:7: unexpected ")"`,
		"s IN 'a'":                 `1:6: unexpected "'a'"`,
		`s = "EU"`:                 "1:5: EU is read as a column",
		"s LIKE '%a'":              "1:8: the protocol can only match the start",
		"s LIKE 'a_%'":             "1:8: in LIKE, _ stands",
		"s LIKE :role":             "1:8: LIKE takes quoted text",
		"date = DATE '2023-02-29'": `1:8: "2023-02-29" is not a date`,
		"ts = TIMESTAMP '2024-01-01 00:00:00+02'": "1:6: a TIMESTAMP has no time zone",
		"d = 1e999":                             "1:5: the number is too large",
		":role IS NULL":                         "1:1: only a column",
		"isnan(d, f)":                           "1:1: isnan takes 1",
		"'a'":                                   "1:1: a value is not a condition",
		deep:                                    "1:33: parentheses cannot nest",
		strings.Repeat("NOT ", filter.MaxBytes): "1:1: a filter cannot be longer",
	} {
		if _, err := filter.Parse(where); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", where, err, want)
		}
	}
	if _, err := filter.Parse(deep[1 : len(deep)-1]); err != nil {
		t.Errorf("at the limit: %v", err)
	}
}

// FuzzParse checks that any text is refused at a place within it, or binds to an
// expression that survives being written as JSON and as SQL.
func FuzzParse(f *testing.F) {
	for _, test := range bindings {
		f.Add(test.where)
	}
	c := columns(f)
	f.Fuzz(func(t *testing.T, where string) {
		if _, err := filter.Parse(where); err != nil {
			if located, ok := errors.AsType[*filter.Error](err); !ok || located.Offset > len(where) {
				t.Fatalf("the error has no place in the text: %v", err)
			}
			return
		}
		e, err := bind(c, where)
		if err != nil {
			return
		}
		written := string(filter.AppendJSON(nil, e))
		decoder := json.NewDecoder(strings.NewReader(written))
		decoder.UseNumber()
		var decoded any
		if err := decoder.Decode(&decoded); err != nil {
			t.Fatalf("%s: %v", written, err)
		}
		read, err := filter.Read(decoded, c)
		if err != nil {
			t.Fatalf("%s: %v", written, err)
		}
		if again := string(filter.AppendJSON(nil, read)); again != written {
			t.Fatalf("wrote %s\nthen %s", written, again)
		}
		if sql := filter.Format(e, c); len(sql) < filter.MaxBytes && strings.Count(sql, "(") <= filter.MaxDepth {
			if _, err := bind(c, sql); err != nil {
				t.Fatalf("%s: %v", sql, err)
			}
		}
	})
}
