package audit

import (
	"crypto/hmac"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/bergway/bergway/internal/durable"
)

const (
	retentionInterval = time.Hour
	markSuffix        = ".retention.json"
)

var errBadMark = errors.New("the retention mark is damaged")

// A mark is the signed statement that retention removed a chain's first
// records. Without it, their absence is tampering.
type mark struct {
	Version int    `json:"version"`
	Replica string `json:"replica"`
	Seq     uint64 `json:"seq"`  // of the last record removed
	Prev    string `json:"prev"` // that record's MAC
	KeyID   string `json:"key_id"`
	MAC     string `json:"mac"`
}

func markPath(dir, replica string) string {
	return filepath.Join(dir, replicasDir, replica+markSuffix)
}

// readMark returns the zero mark if there is none. It does not check the MAC.
func readMark(dir, replica string) (mark, error) {
	text, err := os.ReadFile(markPath(dir, replica))
	if errors.Is(err, fs.ErrNotExist) {
		return mark{}, nil
	} else if err != nil {
		return mark{}, err
	}
	var m mark
	if json.Unmarshal(text, &m) != nil || m.Version != Version || m.Replica != replica || len(m.Prev) != macDigits {
		return mark{}, errBadMark
	}
	return m, nil
}

func (m mark) link() link {
	if m.Seq == 0 {
		return origin()
	}
	return link{m.Seq, mac([]byte(m.Prev))}
}

// signature cannot be taken for a record's MAC, whose text starts with a brace.
func (m mark) signature(s *signer) string {
	sum := s.sign(m.link().mac, fmt.Appendf(nil, "retention %d %s %d", m.Version, m.Replica, m.Seq))
	return string(sum[:])
}

func (m mark) genuine(signers map[string]*signer) bool {
	s := signers[m.KeyID]
	return s != nil && hmac.Equal([]byte(m.MAC), []byte(m.signature(s)))
}

func writeMark(dir, replica string, last link, s *signer) error {
	m := mark{Version: Version, Replica: replica, Seq: last.seq, Prev: string(last.mac[:]), KeyID: s.keyID}
	m.MAC = m.signature(s)
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return durable.WriteFile(markPath(dir, replica), append(text, '\n'), fileMode)
}

func (l *Log) enforceRetention() {
	ticker := time.NewTicker(retentionInterval)
	defer ticker.Stop()
	for {
		if err := l.removeBefore(time.Now().Add(-l.opts.Retain)); err != nil {
			l.opts.Logger.Warn("old audit files were kept", "error", err)
		}
		select {
		case <-l.stop:
			return
		case <-ticker.C:
		}
	}
}

// removeBefore prunes this log's chain, and those that no process is writing.
func (l *Log) removeBefore(cutoff time.Time) error {
	chains, err := Files(l.opts.Dir)
	if err != nil {
		return err
	}
	var errs []error
	for replica, files := range chains {
		if !l.modifiedBefore(files[0], cutoff) {
			continue
		}
		if replica == l.replica {
			errs = append(errs, l.prune(replica, cutoff))
		} else if lock, err := lockReplica(l.opts.Dir, replica); err == nil {
			errs = append(errs, l.prune(replica, cutoff), lock.Close())
		} else if !errors.Is(err, errLocked) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// prune removes a chain's oldest files. It checks each first, so that it
// neither destroys evidence of tampering nor trusts a forged time.
func (l *Log) prune(replica string, cutoff time.Time) error {
	chains, err := Files(l.opts.Dir)
	if err != nil {
		return err
	}
	check, err := newChecker(l.opts.Dir, replica, l.opts.signers())
	if err != nil {
		return err
	}
	for i, file := range chains[replica] {
		if !l.modifiedBefore(file, cutoff) || l.inUse(file) || l.undelivered(file) {
			return nil
		}
		if err := check.file(chains[replica][i:]); err != nil {
			return err
		}
		if len(check.last) > 0 {
			var last Record
			if err := json.Unmarshal(check.last, &last); err != nil || !last.Time.Before(cutoff) {
				return err
			}
		}
		if check.head.seq > check.retired.seq {
			if err := writeMark(l.opts.Dir, replica, check.head, newSigner(l.opts.Key)); err != nil {
				return err
			}
		}
		if err := os.Remove(filepath.Join(l.opts.Dir, file.Name)); err != nil {
			return err
		}
		l.opts.Logger.Info("removed an audit file at the end of its retention", "file", file.Name)
	}
	return nil
}

func (l *Log) modifiedBefore(file File, cutoff time.Time) bool {
	info, err := os.Stat(filepath.Join(l.opts.Dir, file.Name))
	return err == nil && info.ModTime().Before(cutoff)
}

// inUse reports whether file is being written. Once the log is closed it is
// true of every file, which ends the pruning.
func (l *Log) inUse(file File) bool {
	l.fileMu.Lock()
	defer l.fileMu.Unlock()
	return l.closed || l.writer.file != nil && filepath.Base(l.writer.file.Name()) == file.Name
}
