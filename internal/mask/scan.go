package mask

import (
	"context"
	"slices"

	"github.com/apache/iceberg-go"
)

// A scan reads some fields of a file side by side, raw and in the table's form.
type scan struct {
	file   *sourceFile
	leaves []*leaf
}

// columns has, by field id, one value for each of some rows. Nil is null.
type columns map[int][][]byte

// newScan plans the reading of primitive fields that are outside lists and maps.
func newScan(file *sourceFile, schema *iceberg.Schema, mapping iceberg.NameMapping, constants map[int]iceberg.Literal, ids []int) (*scan, error) {
	p := &planner{file: file, constants: constants, only: map[int]bool{}}
	for _, id := range ids {
		p.only[id] = true
	}
	if _, err := p.plan(schema, mapping); err != nil {
		return nil, err
	}
	s := &scan{file: file, leaves: p.leaves}
	for _, id := range ids {
		if l := s.leaf(id); l == nil || l.rep > 0 || l.form.kind == kindOpaque {
			return nil, cannotMask("a filter or a delete needs the field %d, which is not a primitive outside lists and maps", id)
		}
	}
	return s, nil
}

func (s *scan) leaf(id int) *leaf {
	if i := slices.IndexFunc(s.leaves, func(l *leaf) bool { return l.id == id }); i >= 0 {
		return s.leaves[i]
	}
	return nil
}

// each calls visit with the rows of a group, n at a time. They last until it returns.
func (s *scan) each(ctx context.Context, group *rowGroup, ws *workspaces, visit func(first, n int, rows columns) error) error {
	cursors := make([]cursor, len(s.leaves))
	for i, l := range s.leaves {
		pages, err := l.fetch(s.file, group, &ws.buffers)
		if err != nil {
			return inColumn(l.name, err)
		}
		defer pages.close()
		reader := ws.readers.get()
		defer ws.putReader(reader)
		if err := reader.open(l, pages, group.NumRows, nil, secrets{}); err != nil {
			return inColumn(l.name, err)
		}
		cursors[i].reader = reader
	}
	rows := columns{}
	for first := 0; first < int(group.NumRows); {
		if err := ctx.Err(); err != nil {
			return err
		}
		n := min(batchEntries, int(group.NumRows)-first)
		for i := range cursors {
			if err := cursors[i].advance(); err != nil {
				return inColumn(s.leaves[i].name, err)
			}
			n = min(n, len(cursors[i].pending))
		}
		for i, l := range s.leaves {
			c := &cursors[i]
			rows[l.id], c.pending = c.pending[:n], c.pending[n:]
		}
		if err := visit(first, n, rows); err != nil {
			return err
		}
		first += n
	}
	return nil
}

// A cursor spreads a column's batches out, to one value for each row.
type cursor struct {
	reader       *columnReader
	all, pending [][]byte
}

func (c *cursor) advance() error {
	for len(c.pending) == 0 {
		b, err := c.reader.next()
		if err != nil {
			return err
		}
		if b == nil {
			return errShortPage()
		}
		c.all = resize(c.all, b.entries)
		next := 0
		for i := range c.all {
			switch {
			case b.def != nil && b.def[i] != c.reader.leaf.def:
				c.all[i] = nil
				continue
			case b.indexed:
				c.all[i] = b.values.at(int(b.indices[next]))
			default:
				c.all[i] = b.values.at(next)
			}
			next++
		}
		c.pending = c.all
	}
	return nil
}
