package yamlfile_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/yamlfile"
)

type common struct {
	At   model.Position `yaml:"-"`
	Name string         `yaml:"name"`
}

type item struct {
	Common  common         `yaml:",inline"`
	Groups  []string       `yaml:"groups"`
	Where   string         `yaml:"where"`
	WhereAt model.Position `yaml:"-" at:"where"`
}

type document struct {
	Count   int                     `yaml:"count"`
	Enabled *bool                   `yaml:"enabled"`
	Wait    time.Duration           `yaml:"wait"`
	Until   time.Time               `yaml:"until"`
	Secret  model.Secret            `yaml:"secret"`
	Headers map[string]model.Secret `yaml:"headers"`
	Address *netip.Addr             `yaml:"address"`
	Items   []item                  `yaml:"items"`
	Extra   any                     `yaml:"extra"`
}

func parse(text string, opts yamlfile.Options) (*document, error) {
	doc := &document{}
	file, err := yamlfile.Parse("f.yaml", []byte(text), doc, opts)
	if err != nil {
		return nil, err
	}
	return doc, yamlfile.Join(file.Problems)
}

func toUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

const tidy = `count: 10
enabled: true
wait: 1d12h
until: 2027-03-31
items:
  - name: Zoë 🙂
    groups: [no, 007, 1e3]
    where: |
      a = 1
`

func TestFormsGiveOneResult(t *testing.T) {
	want := &document{
		Count: 10, Enabled: new(true), Wait: 36 * time.Hour, Until: time.Date(2027, 3, 31, 0, 0, 0, 0, time.UTC),
		Items: []item{{Common: common{Name: "Zoë 🙂"}, Groups: []string{"no", "007", "1e3"}, Where: "a = 1\n"}},
	}
	crlf := strings.ReplaceAll(tidy, "\n", "\r\n")
	for name, text := range map[string]string{
		"tidy":               tidy,
		"BOM":                "\ufeff" + tidy,
		"CRLF":               crlf,
		"CR":                 strings.ReplaceAll(tidy, "\n", "\r"),
		"UTF-16LE":           toUTF16(binary.LittleEndian, "\ufeff"+crlf),
		"UTF-16BE":           toUTF16(binary.BigEndian, "\ufeff"+tidy),
		"UTF-16 with no BOM": toUTF16(binary.LittleEndian, tidy),
		"markers":            "# note\n---\n" + tidy + "---\n# nothing more\n",
		"quotes":             strings.NewReplacer("10", `"010"`, "true", `"Yes"`, "1d12h", "'1.5d'", "2027-03-31", "2027-03-31 02:00:00+02:00").Replace(tidy),
		"JSON":               `{"count":10,"enabled":true,"wait":"36h","until":"2027-03-31","secret":null,"items":{"name":"Zoë 🙂","groups":["no","007","1e3"],"where":"a = 1\n"}}`,
		"anchors": `x-groups: &g [no, 007]
x-first: &first {name: wrong, where: "a = 1\n"}
x-second: &second {where: wrong, groups: [*g, 1e3]}
items: [{name: Zoë 🙂, <<: [*first, *second]}]
` + tidy[:strings.Index(tidy, "items:")],
	} {
		got, err := parse(text, yamlfile.Options{})
		ignorePositions := cmp.Comparer(func(_, _ model.Position) bool { return true })
		if diff := cmp.Diff(want, got, ignorePositions); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestPositions(t *testing.T) {
	doc, err := parse("items:\n  - where: a\n  - name: n\n    where: 'b'\n  - where: >\n       c\n", yamlfile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []string{"f.yaml:2:5 f.yaml:2:12", "f.yaml:3:5 f.yaml:4:13", "f.yaml:5:5 f.yaml:6:8"} {
		if got := fmt.Sprint(doc.Items[i].Common.At, doc.Items[i].WhereAt); got != want {
			t.Errorf("item %d is at %s, want %s", i, got, want)
		}
	}
}

func aliasBomb() string {
	text := "x-0: &a0 [a, a, a, a, a, a, a, a, a, a]\n"
	for i := 1; i < 30; i++ {
		text += fmt.Sprintf("x-%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text + "extra: *a29"
}

func faults() map[string]string {
	return map[string]string{
		"items:\n  - name: a\n\tgroups: b\n":           "f.yaml:3: this line is indented with a tab",
		"count: 1\nwait: 1s\ncount: 2":                 `f.yaml:3:1: the key "count" is repeated; it is first on line 1`,
		"count: 1\n---\ncount: 2":                      "f.yaml:2: a second document begins here",
		"count: 1\nsecret: ${UNSET_IN_TEST}":           "f.yaml:2:1: secret: the environment variable UNSET_IN_TEST is not set",
		"count: 1\nitems: [{name: ${A}}]":              "f.yaml:2: inside { } or [ ], a variable needs quotes",
		"count: 1\nitems:\n  - name: a\n   where: b\n": "f.yaml:4: not valid YAML",
		"count: 1\nitems: [{name: *}]":                 "f.yaml:2: put text that begins with * in quotes",
		"count: 1\nsecret: caf\xe9":                    "f.yaml:2: this line is neither UTF-8 nor UTF-16",
		"count: 1\nsecret: *hunter2\nwait: 1s":         "f.yaml:2: an alias names no earlier anchor",
		"count:\u00a01\nwait: 1s":                      "f.yaml:1: this line has a no-break space",
		"```yaml\ncount: 1\n```":                       "f.yaml:1: this line is a Markdown fence",
		"secret: !hunter2":                             "f.yaml:1:1: secret: YAML tags are not supported",
		"secret: “hunter2”":                            "curly quotes",
		"secret: a${hunter2":                           "never closed",
		"secret: a${hunter2!}":                         "a variable is written ${NAME}",
		"secret: {hunter2}":                            "must be a single value",
		"secret: ${file:missing}":                      "missing: cannot be read",
		"headers: {A: a,hunter2}":                      "holds a comma",
		"address: ${SECRET}":                           `address: ParseAddr("${SECRET}")`,
		"count: hunter2":                               "count: must be a whole number",
		"enabled: maybe":                               "enabled: must be true or false",
		"wait: -1s":                                    "wait: must be a duration",
		"wait: 999999999d":                             "wait: must be a duration",
		"until: 01/02/2027":                            "until: must be a date",
		"items: [{groups: [a, null]}]":                 "items[0].groups[1]: this item is empty",
		"items: [{grups: a}]":                          `f.yaml:1:10: items[0]: unknown key "grups"; did you mean "groups"?`,
		"items: [{colour: a}]":                         "the keys here are name, groups, where",
		"items: [{<<: a}]":                             "<< can merge only",
		"just text":                                    "must be keys with values",
		"extra: &a [*a]":                               "inside the value that it stands for",
		aliasBomb():                                    "aliases add more than 16 MiB",

		"extra: " + strings.Repeat("[", 70) + strings.Repeat("]", 70): "nested more than 64 deep",
	}
}

func TestFaultsNamePlaceAndCause(t *testing.T) {
	t.Setenv("SECRET", "hunter2")
	for text, want := range faults() {
		_, err := parse(text, yamlfile.Options{Variables: yamlfile.Expand})
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%.80q\ngot  %s\nwant %s", text, got, want)
		}
	}
}

func TestVariables(t *testing.T) {
	t.Setenv("TRICKY", "x\ncount: ${OTHER}")
	t.Setenv("N", "7")
	dir := t.TempDir()
	for name, content := range map[string]string{
		"key":    toUTF16(binary.LittleEndian, "\ufeffk\r\n"),
		"f.yaml": "count: ${N}\nsecret: a$b$$c$${N}${file:key}${TRICKY}",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var doc document
	err := yamlfile.Load(filepath.Join(dir, "f.yaml"), &doc, yamlfile.Options{Variables: yamlfile.Expand})
	if want := "a$b$c${N}kx\ncount: ${OTHER}"; err != nil || doc.Count != 7 || doc.Secret.Reveal() != want {
		t.Errorf("got %d, %q, %v; want 7, %q", doc.Count, doc.Secret.Reveal(), err, want)
	}
	if literal, err := parse("secret: $$${N}", yamlfile.Options{}); err != nil || literal.Secret != "$$${N}" {
		t.Errorf("without variables, the text was changed (%v)", err)
	}
}

// Any input gives values or placed problems, and the same ones when saved as UTF-16.
func FuzzParse(f *testing.F) {
	f.Add(tidy)
	for text := range faults() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		opts := yamlfile.Options{Variables: yamlfile.Refuse, Unsupported: []string{"items.where"}}
		doc, err := parse(text, opts)
		if problem, ok := errors.AsType[model.Problem](err); err != nil && (!ok || problem.At.File != "f.yaml") {
			t.Fatalf("an error has no place: %v", err)
		}
		if err != nil || strings.ContainsRune(text, 0) || strings.ToValidUTF8(text, "") != text {
			return
		}
		again, err := parse(toUTF16(binary.LittleEndian, "\ufeff"+text), opts)
		if diff := cmp.Diff(doc, again, cmp.Comparer(func(a, b netip.Addr) bool { return a == b })); err != nil || diff != "" {
			t.Fatalf("as UTF-16: %v\n%s", err, diff)
		}
	})
}
