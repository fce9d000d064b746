package config_test

import (
	"encoding"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/bergway/bergway/config"
)

func readPage(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

// documentedKeys joins the path in each heading with the keys in the first cell of the
// rows below it.
func documentedKeys(page string) map[string]bool {
	code := regexp.MustCompile("`([a-zA-Z_.0-9\\[\\]]+)`")
	keys, prefix := map[string]bool{}, ""
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "##") {
			if prefix = ""; code.MatchString(line) {
				prefix = code.FindStringSubmatch(line)[1] + "."
			}
		} else if strings.HasPrefix(line, "| `") {
			for _, match := range code.FindAllStringSubmatch(strings.Split(line, "|")[1], -1) {
				keys[prefix+match[1]] = true
			}
		}
	}
	return keys
}

// walkKeys calls visit with each key, and with an id of the Go field behind it. A struct
// that is used in two places has one id for both, and needs describing only once.
func walkKeys(t reflect.Type, prefix string, visit func(key, id string, leaf bool)) {
	for field := range t.Fields() {
		name, flags, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		if flags == "inline" {
			walkKeys(field.Type, prefix, visit)
		}
		if name == "" || name == "-" {
			continue
		}
		inner, path := field.Type, prefix+name
		for kind := inner.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map; kind = inner.Kind() {
			inner, path = inner.Elem(), path+map[reflect.Kind]string{reflect.Slice: "[]", reflect.Map: ".NAME"}[kind]
		}
		leaf := inner.Kind() != reflect.Struct ||
			reflect.PointerTo(inner).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) && inner.Field(0).Tag == ""
		visit(prefix+name, t.String()+"."+name, leaf)
		if !leaf {
			walkKeys(inner, path+".", visit)
		}
	}
}

func TestEveryKeyIsDocumented(t *testing.T) {
	documented := documentedKeys(readPage(t, "../docs/configuration.md"))
	unknown := maps.Clone(documented)
	described, leaves := map[string]bool{}, map[string]string{}
	walkKeys(reflect.TypeFor[config.Config](), "", func(key, id string, leaf bool) {
		delete(unknown, key)
		if described[id] = described[id] || documented[key]; leaf {
			leaves[id] = key
		}
	})
	for id, key := range leaves {
		if !described[id] {
			t.Errorf("docs/configuration.md has no row for %s", key)
		}
	}
	for key := range unknown {
		t.Errorf("docs/configuration.md has a row for %s, which is not a key", key)
	}
}

// An example is a full configuration if it has upstreams or warehouses, and a version. The
// files that it names are stood in for by empty ones.
func TestExamplesLoad(t *testing.T) {
	pages, _ := filepath.Glob("../docs/*.md")
	top, _ := filepath.Glob("../*.md")
	blocks := regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")
	full := regexp.MustCompile(`(?ms)^version:.*^(upstreams|warehouses):`)
	named := regexp.MustCompile(`([\w/.-]+\.yaml)|\$\{file:([\w.-][\w/.-]*)\}`)
	found := 0
	for _, page := range append(pages, top...) {
		for _, block := range blocks.FindAllStringSubmatch(readPage(t, page), -1) {
			text := block[1]
			if !full.MatchString(text) {
				continue
			}
			found++
			setVariables(t, text)
			var files []string
			for _, match := range named.FindAllStringSubmatch(text, -1) {
				files = append(files, match[1]+match[2], "version: 1 # long enough to pass as a key")
			}
			if _, err := config.Load(write(t, text, files...)); err != nil {
				t.Errorf("an example in %s does not load:\n%v", page, err)
			}
		}
	}
	if found == 0 {
		t.Error("found no example")
	}
}
