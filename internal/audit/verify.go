package audit

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
)

// Problem is what is wrong with a record.
type Problem string

// The problems that [Verify] tells apart.
const (
	Edited     Problem = "edited"
	Removed    Problem = "removed"
	Reordered  Problem = "reordered"
	UnknownKey Problem = "unknown-key"
	StrayFile  Problem = "stray-file"
)

// Finding names the first record at which a chain is broken.
type Finding struct {
	Problem Problem `json:"problem"`
	Replica string  `json:"replica,omitempty"`
	// Seq is the record that belongs at Line of File. It is 0 for a file that
	// is wrong as a whole.
	Seq  uint64 `json:"seq,omitempty"`
	File string `json:"file"`
	Line int    `json:"line,omitempty"`
}

func (f *Finding) Error() string {
	what := "was " + string(f.Problem)
	switch f.Problem {
	case UnknownKey:
		what = "is signed with a key that is not configured, or was edited"
	case StrayFile:
		what = "belongs to no chain"
	}
	if f.Seq == 0 {
		return fmt.Sprintf("%q %s", f.File, what)
	}
	return fmt.Sprintf("%s:%d: record %d of replica %s %s", f.File, f.Line, f.Seq, f.Replica, what)
}

// Report is what [Verify] has checked.
type Report struct {
	// Records counts those that were found whole.
	Records  uint64     `json:"records"`
	Chains   []Chain    `json:"chains"`
	Findings []*Finding `json:"findings"`
}

// Chain describes one replica's records, as far as they were found whole.
type Chain struct {
	Replica string `json:"replica"`
	Files   int    `json:"files"`
	Records uint64 `json:"records"`
	// Retired is the last record that retention removed, or 0.
	Retired uint64 `json:"retired"`
	// LastSeq and LastMAC identify the chain's end. Only a copy of them that
	// is kept elsewhere can show that records were removed from there.
	LastSeq uint64 `json:"last_seq"`
	LastMAC string `json:"last_mac"`
	// Torn says that the last line is incomplete, as after a crash.
	Torn bool `json:"torn"`
}

// Verify checks every chain in dir, streaming, under the current key and any
// previous ones. It may run beside a process that is writing.
//
// If a chain is broken, the report has a finding for each such chain, and the
// error is the first [*Finding]. Any other error means that the log could not
// be read. The report is never nil.
func Verify(dir string, keys [][]byte) (*Report, error) {
	report, err := verify(dir, keys)
	if errors.Is(err, fs.ErrNotExist) { // Retention may have removed a file that was listed.
		return verify(dir, keys)
	}
	return report, err
}

func verify(dir string, keys [][]byte) (*Report, error) {
	report := &Report{Chains: []Chain{}, Findings: []*Finding{}}
	chains, strays, err := listFiles(dir)
	if err != nil {
		return report, fmt.Errorf("reading the audit log: %w", err)
	}
	signers := newSigners(keys)
	for _, replica := range slices.Sorted(maps.Keys(chains)) {
		files := chains[replica]
		check, err := newChecker(dir, replica, signers)
		for i := 0; err == nil && i < len(files); i++ {
			err = check.file(files[i:])
		}
		if finding, ok := errors.AsType[*Finding](err); ok {
			report.Findings = append(report.Findings, finding)
		} else if err != nil {
			return report, fmt.Errorf("reading the audit log: %w", err)
		}
		report.Records += check.records
		report.Chains = append(report.Chains, Chain{
			Replica: replica, Files: len(files), Records: check.records, Retired: check.retired.seq,
			LastSeq: check.head.seq, LastMAC: string(check.head.mac[:]), Torn: check.torn,
		})
	}
	for _, name := range strays {
		report.Findings = append(report.Findings, &Finding{Problem: StrayFile, File: name})
	}
	if len(report.Findings) > 0 {
		return report, report.Findings[0]
	}
	return report, nil
}

// A checker follows one chain from file to file.
type checker struct {
	dir     string
	replica string
	signers map[string]*signer
	signer  *signer // the current file's
	retired link

	head    link
	last    []byte // the text of the head
	records uint64
	torn    bool
}

// newChecker returns a checker even with an error.
func newChecker(dir, replica string, signers map[string]*signer) (*checker, error) {
	c := &checker{dir: dir, replica: replica, signers: signers, head: origin()}
	mark, err := readMark(dir, replica)
	finding := &Finding{Problem: Edited, Replica: replica, File: markPath("", replica)}
	switch {
	case errors.Is(err, errBadMark):
		return c, finding
	case err != nil:
		return c, err
	case mark.Seq > 0 && !mark.genuine(signers):
		if signers[mark.KeyID] == nil {
			finding.Problem = UnknownKey
		}
		return c, finding
	}
	c.retired, c.head = mark.link(), mark.link()
	return c, nil
}

// file checks the first of files, which are all that remain of the chain.
func (c *checker) file(files []File) error {
	var problem Problem
	lines := 0
	torn, err := eachLine(filepath.Join(c.dir, files[0].Name), func(text []byte) bool {
		if problem = c.line(text, lines == 0); problem != "" {
			return false
		}
		lines++
		return true
	})
	switch {
	case errors.Is(err, errLineTooLong):
		problem = Edited
	case err != nil:
		return err
	case torn > 0 && len(files) > 1: // A torn line is removed before the next file is begun.
		problem = Edited
	case problem == Removed && c.comesLater(files, c.head.seq+1):
		problem = Reordered
	}
	if problem != "" {
		return &Finding{Problem: problem, Replica: c.replica, Seq: c.head.seq + 1, File: files[0].Name, Line: lines + 1}
	}
	c.torn = torn > 0
	return nil
}

// line advances the head over text, or says why it cannot.
func (c *checker) line(text []byte, startsFile bool) Problem {
	parsed, ok := parseLine(text, c.replica)
	if !ok {
		return Edited
	}
	head := c.head
	keyID, hasStart := "", false
	if startsFile {
		var previous mac
		previous, keyID, hasStart = parsed.fileStart()
		if hasStart && c.records == 0 && parsed.seq > 0 && parsed.seq <= c.retired.seq {
			// Retention was interrupted after it had marked this file.
			head = link{parsed.seq - 1, previous}
		}
	}
	switch {
	case parsed.seq > head.seq+1:
		return Removed
	case parsed.seq <= head.seq:
		return Reordered
	case startsFile && !hasStart:
		return Edited
	case startsFile:
		if c.signer = c.signers[keyID]; c.signer == nil {
			return UnknownKey
		}
	}
	if want := c.signer.sign(head.mac, parsed.signed); !hmac.Equal(want[:], parsed.mac[:]) {
		return Edited
	}
	c.head, c.last = parsed.link, append(c.last[:0], text...)
	c.records++
	return ""
}

// comesLater reports whether any line of files claims to be record seq.
func (c *checker) comesLater(files []File, seq uint64) (found bool) {
	for _, file := range files {
		// A file that cannot be read only changes the name of the finding.
		_, _ = eachLine(filepath.Join(c.dir, file.Name), func(text []byte) bool {
			parsed, ok := parseLine(text, c.replica)
			found = ok && parsed.seq == seq
			return !found
		})
		if found {
			return true
		}
	}
	return false
}
