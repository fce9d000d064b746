package yamlfile

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/bergway/bergway/internal/model"
)

const maxFileBytes = 64 << 20

// readText returns a file's content as UTF-8. Its error is a model.Problem.
func readText(path string) (string, error) {
	content, err := readBounded(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return "", model.Position{File: path}.Problemf("cannot be read: %v", err)
	}
	return toText(path, content)
}

func readBounded(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, errors.New("it is larger than 64 MiB")
	}
	return content, err
}

// toText turns what an editor saved into UTF-8 with no byte order mark and with \n line ends.
func toText(path string, content []byte) (string, error) {
	if order, ok := utf16Order(content); ok {
		if len(content)%2 != 0 {
			return "", model.Position{File: path}.Problemf("begins as UTF-16 but ends in half a character; save it as UTF-8")
		}
		var err error
		if content, err = unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(content); err != nil {
			return "", model.Position{File: path}.Problemf("is not valid UTF-16; save it as UTF-8")
		}
	}
	text := strings.TrimLeft(string(content), "\ufeff")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", model.Position{File: path, Line: number}.Problemf("this line is neither UTF-8 nor UTF-16; save the file as UTF-8")
		}
	}
	return text, nil
}

// utf16Order recognises UTF-16 by its byte order mark, or by a first character in ASCII.
func utf16Order(content []byte) (unicode.Endianness, bool) {
	switch {
	case len(content) < 2:
		return unicode.BigEndian, false
	case bytes.HasPrefix(content, []byte{0xff, 0xfe}), content[0] != 0 && content[1] == 0:
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, bytes.HasPrefix(content, []byte{0xfe, 0xff}) || content[0] == 0
}
