package audit

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"path/filepath"
	"slices"
	"time"

	json "github.com/go-json-experiment/json"
)

// A Query selects records. Its zero value selects all.
type Query struct {
	// Since is inclusive and Until exclusive.
	Since, Until time.Time
	// Holding lists text that a record's line must hold. It spares most lines their decoding.
	Holding []string
	Match   func(*Record) bool
}

// Search yields the matching records of every chain in the folders, merged by time.
// It holds one batch of each chain in memory. After an error it ends.
func Search(ctx context.Context, dirs []string, q Query) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var readers []*chainReader
		for _, dir := range dirs {
			chains, err := Files(dir)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, replica := range slices.Sorted(maps.Keys(chains)) {
				readers = append(readers, readChain(ctx, dir, chains[replica], q))
			}
		}
		for {
			var earliest *chainReader
			for _, reader := range readers {
				head, err := reader.head()
				if err != nil {
					yield(nil, err)
					return
				}
				if head != nil && (earliest == nil || head.Time.Before(earliest.batch[0].Time)) {
					earliest = reader
				}
			}
			if earliest == nil || !yield(earliest.batch[0], nil) {
				return
			}
			earliest.batch = earliest.batch[1:]
		}
	}
}

// A chainReader decodes one chain ahead of its consumer.
type chainReader struct {
	batches chan []*Record
	batch   []*Record
	err     error // set before batches is closed
}

func (r *chainReader) head() (*Record, error) {
	for len(r.batch) == 0 {
		var open bool
		if r.batch, open = <-r.batches; !open {
			return nil, r.err
		}
	}
	return r.batch[0], nil
}

func readChain(ctx context.Context, dir string, files []File, q Query) *chainReader {
	const batchSize = 256
	r := &chainReader{batches: make(chan []*Record, 1)}
	go func() {
		defer close(r.batches)
		var batch []*Record
		flush := func() {
			select {
			case r.batches <- batch:
			case <-ctx.Done():
			}
			batch = nil
		}
		defer flush()
		for _, file := range files {
			path, number := filepath.Join(dir, file.Name), 0
			_, err := eachLine(path, func(line []byte) bool {
				number++
				record, err := q.read(line)
				if err != nil {
					r.err = fmt.Errorf("%s:%d is not an audit record: %w", path, number, err)
				} else if record != nil {
					if batch = append(batch, record); len(batch) == batchSize {
						flush()
					}
				}
				return r.err == nil && (number%batchSize != 0 || ctx.Err() == nil)
			})
			for _, failure := range []error{err, ctx.Err()} {
				if r.err == nil {
					r.err = failure
				}
			}
			if r.err != nil {
				return
			}
		}
	}()
	return r
}

// read returns the record of a line if it matches.
func (q *Query) read(line []byte) (*Record, error) {
	for _, text := range q.Holding {
		if !bytes.Contains(line, []byte(text)) {
			return nil, nil
		}
	}
	record, err := Parse(line)
	if err != nil || record.Time.Before(q.Since) || !q.Until.IsZero() && !record.Time.Before(q.Until) || q.Match != nil && !q.Match(record) {
		return nil, err
	}
	return record, nil
}

// Parse decodes one line of the log.
func Parse(line []byte) (*Record, error) {
	record := new(Record)
	if err := json.Unmarshal(line, record); err != nil {
		return nil, err
	}
	if record.Version != Version {
		return nil, fmt.Errorf("it has format version %d, and this release reads version %d", record.Version, Version)
	}
	return record, nil
}
