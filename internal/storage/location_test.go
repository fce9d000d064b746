package storage

import (
	"path"
	"strings"
	"testing"
)

func TestClean(t *testing.T) {
	for location, want := range map[string]string{
		"s3://bucket":              "s3://bucket",
		"S3A://bucket/a/B/":        "s3://bucket/a/B",
		"s3n://bucket/k=a%2F..%2F": "s3://bucket/k=a%2F..%2F",
		"/a b/c":                   "file:///a b/c",
		"file:/a/":                 "file:///a",
		"file:///":                 "file:///",
		"gcs://bucket/a":           "gs://bucket/a",
		"hdfs://node:8020/a":       "hdfs://node:8020/a",

		"wasbs://c@acct.blob.core.windows.net/a": "abfss://c@acct.dfs.core.windows.net/a",
	} {
		if got, err := Clean(location); got != want || err != nil {
			t.Errorf("Clean(%q) = %q, %v; want %q", location, got, err, want)
		}
	}
	for _, location := range []string{
		"", "a/b", "file:a", "s3:/bucket/a", "s3:///a", "s3://../a", "//host/a", "file://host/a", "s3://b/a/../c", "s3://b/./c",
		"s3://b/a/%2e%2E/c", "s3://b/a/..%2Fc", "s3://b/a//c", "s3://b//c", `s3://b/a\c`, "s3://b/a#c", "s3://b/a\n", "s3://b/a ",
		"s3://b/\xff", "s3://b/a?sig=secret", "s3://id:secret@b/a", "abfss://acct.dfs.core.windows.net/a", "abfss://c@d@e/a",
	} {
		if got, err := Clean(location); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("Clean(%q) = %q, %v; want an error without secrets", location, got, err)
		}
	}
}

func TestWithin(t *testing.T) {
	for _, test := range []struct {
		location, folder string
		want             bool
	}{
		{"s3a://b/t/data/x", "s3://b/t/", true},
		{"s3://b/t", "s3://b/t", true},
		{"s3://b/t", "s3://b", true},
		{"/w/t/x", "file:/w/t", true},
		{"s3://b/t2/x", "s3://b/t", false},
		{"s3://b2/t", "s3://b", false},
		{"s3://b/T/x", "s3://b/t", false},
		{"gs://b/t/x", "s3://b/t", false},
		{"s3://b/t/../u/x", "s3://b/t", false},
		{"s3://b/t/x", "", false},
	} {
		if got := Within(test.location, test.folder); got != test.want {
			t.Errorf("Within(%q, %q) = %t", test.location, test.folder, got)
		}
	}
}

func FuzzLocations(f *testing.F) {
	f.Add("s3a://b/t/x/", "s3://b/t")
	f.Add("/w/t/%2e./x", "file:/w")
	f.Add("WASB://c@a.blob.blob.x/t", "abfs://c@a.dfs.blob.x")
	f.Fuzz(func(t *testing.T, location, folder string) {
		clean, err := Clean(location)
		if err != nil {
			if Within(location, folder) || Within(folder, location) {
				t.Fatalf("%q is refused, yet is compared with %q", location, folder)
			}
			return
		}
		if again, err := Clean(clean); again != clean {
			t.Fatalf("Clean(%q) = %q, which cleans to %q, %v", location, clean, again, err)
		}
		// What a file system or a proxy would make of the path must be the path itself.
		_, rest, _ := strings.Cut(clean, "://")
		if path.Clean(rest) != rest {
			t.Fatalf("Clean(%q) = %q, which resolves to %q", location, clean, path.Clean(rest))
		}
		cleanFolder, err := Clean(folder)
		if want := err == nil && strings.HasPrefix(clean+"/", strings.TrimSuffix(cleanFolder, "/")+"/"); Within(location, folder) != want {
			t.Fatalf("Within(%q, %q) = %t", location, folder, !want)
		}
	})
}
