package labels

import (
	"regexp"
	"strings"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/model"
)

// A gathering binds the labels of all sources to the table or to field ids.
type gathering struct {
	columns *model.Columns
	byPath  map[string][]int // every folded path of every schema; built on first use
	table   []model.Label
	fields  map[int][]model.Label
}

func (c *Classifier) gather(o Object, tags *Tags) *gathering {
	g := &gathering{columns: o.columns(), fields: map[int][]model.Label{}}
	if o.Table != nil {
		for _, source := range c.sourcesOf(o) {
			switch source.Type {
			case "catalog":
				g.addSpecLabels(o.Table.Labels)
			case "properties":
				g.addProperties(o.Table.Properties, source.Prefix)
			case "docs":
				g.addDocs()
			}
		}
	}
	g.addTags(tags)
	for _, pinned := range c.pinned[foldedName(o.Resource)] {
		g.addPinned(pinned)
	}
	return g
}

func (o Object) columns() *model.Columns {
	if o.Table == nil || o.Table.Columns == nil {
		return &model.Columns{}
	}
	return o.Table.Columns
}

// sourcesOf gives an object with no known upstream the default source.
func (c *Classifier) sourcesOf(o Object) []config.LabelSource {
	if u := c.cfg.Upstreams[o.Upstream]; u != nil {
		return u.LabelSources
	}
	return []config.LabelSource{{Type: "catalog"}}
}

// addByPath labels every field that has ever had the path, and reports whether any has.
func (g *gathering) addByPath(path string, label model.Label) bool {
	if g.byPath == nil {
		g.byPath = make(map[string][]int, len(g.columns.All))
		for _, field := range g.columns.All {
			for _, p := range field.Paths {
				folded := model.Fold(p)
				g.byPath[folded] = append(g.byPath[folded], field.ID)
			}
		}
	}
	ids := g.byPath[model.Fold(path)]
	for _, id := range ids {
		g.fields[id] = append(g.fields[id], label)
	}
	return len(ids) > 0
}

func (g *gathering) addSpecLabels(labels *model.SpecLabels) {
	if labels == nil {
		return
	}
	for key, value := range labels.Object {
		g.table = append(g.table, model.Label{Key: key, Value: value, Source: "catalog"})
	}
	for _, field := range labels.Fields {
		for key, value := range field.Labels {
			g.fields[field.FieldID] = append(g.fields[field.FieldID], model.Label{Key: key, Value: value, Source: "catalog"})
		}
	}
}

// addProperties reads PREFIX+KEY and PREFIX+"column."+COLUMN+"."+KEY. Both COLUMN and KEY
// may hold dots, so each dot is tried. A property that fits no column labels the table,
// where a scan shows it as unmapped, instead of vanishing.
func (g *gathering) addProperties(properties map[string]string, prefix string) {
	for name, value := range properties {
		key, ok := cutPrefixFold(strings.TrimSpace(name), prefix)
		if !ok || key == "" {
			continue
		}
		placed := false
		if rest, ok := cutPrefixFold(key, "column."); ok {
			for i := range len(rest) - 1 {
				if rest[i] == '.' && g.addByPath(rest[:i], model.Label{Key: rest[i+1:], Value: value, Source: "properties"}) {
					placed = true
				}
			}
		}
		if !placed {
			g.table = append(g.table, model.Label{Key: key, Value: value, Source: "properties"})
		}
	}
}

func cutPrefixFold(s, prefix string) (string, bool) {
	if len(s) < len(prefix) || !strings.EqualFold(s[:len(prefix)], prefix) {
		return "", false
	}
	return s[len(prefix):], true
}

var (
	bracketed = regexp.MustCompile(`\[([^\[\]]+)\]`)
	// loneKey leaves out what prose puts in brackets, such as [0, 1] or [see above].
	loneKey = regexp.MustCompile(`^[\pL_][\pL\pN_.:/-]*$`)
)

func (g *gathering) addDocs() {
	for _, field := range g.columns.All {
		for _, doc := range field.Docs {
			for _, match := range bracketed.FindAllStringSubmatch(doc, -1) {
				labels := docLabels(strings.Split(match[1], ",")...)
				if labels == nil {
					labels = docLabels(match[1])
				}
				g.fields[field.ID] = append(g.fields[field.ID], labels...)
			}
		}
	}
}

// docLabels returns nil unless each text is KEY=VALUE or KEY.
func docLabels(texts ...string) []model.Label {
	var labels []model.Label
	for _, text := range texts {
		key, value, hasValue := strings.Cut(text, "=")
		if key = strings.TrimSpace(key); key == "" || !hasValue && !loneKey.MatchString(key) {
			return nil
		}
		labels = append(labels, model.Label{Key: key, Value: strings.TrimSpace(value), Source: "docs"})
	}
	return labels
}

func (g *gathering) addTags(tags *Tags) {
	if tags == nil {
		return
	}
	for _, t := range tags.list {
		switch label := (model.Label{Key: t.Key, Value: t.Value, Source: tags.source}); {
		case t.FieldID != nil:
			g.fields[*t.FieldID] = append(g.fields[*t.FieldID], label)
		case t.Column != "":
			g.addByPath(t.Column, label)
		default:
			g.table = append(g.table, label)
		}
	}
}

func (g *gathering) addPinned(pinned *config.TableLabels) {
	g.table = append(g.table, fileLabels(pinned.Labels)...)
	for path, labels := range pinned.Columns {
		for _, label := range fileLabels(labels) {
			g.addByPath(path, label)
		}
	}
}

func fileLabels(byKey map[string][]string) []model.Label {
	var labels []model.Label
	for key, values := range byKey {
		for _, t := range (tag{}).withEach(key, values) {
			labels = append(labels, model.Label{Key: key, Value: t.Value, Source: "file"})
		}
	}
	return labels
}
