package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bergway/bergway/test/gatewaytest"
)

var updateManual = flag.Bool("update-manual", false, "write what the commands print into docs/policy.md")

// TestTheWorkedExampleOfPolicy sets up the manual's files and table, and runs its commands.
func TestTheWorkedExampleOfPolicy(t *testing.T) {
	path, err := filepath.Abs("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page, fence := string(content), regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")
	files := exampleFiles(fence.FindAllStringSubmatch(page, -1))
	t.Setenv("ETL_SECRET", "etl-secret")
	t.Setenv("REPORTS_SECRET", "reports-secret")

	g := gatewaytest.Start(t, strings.Replace(files["bergway.yaml"], "version: 1", "version: 1\nserver: {data_dir: bergway-data}", 1))
	g.As("etl").Post("/v1/sales/namespaces", `{"namespace":["crm"]}`).Expect(200)
	g.As("etl").Post("/v1/sales/namespaces/crm/tables", files["table"]).Expect(200)
	g.Stop()
	for _, name := range []string{"bergway.yaml", "new.yaml", "tests.yaml"} {
		g.WriteFile(name, files[name])
	}
	t.Chdir(g.Dir)

	var codes []int
	ran := fence.ReplaceAllStringFunc(page, func(block string) string {
		if !strings.HasPrefix(block, "```console") {
			return block
		}
		transcript := "```console\n"
		for line := range strings.Lines(block) {
			if command, ok := strings.CutPrefix(line, "$ bergway "); ok {
				code, stdout, stderr := invoke(t, strings.Fields(command)...)
				codes, transcript = append(codes, code), transcript+line+stdout+stderr
			}
		}
		return transcript + "```"
	})
	if *updateManual {
		if err := os.WriteFile(path, []byte(ran), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(page, ran); diff != "" {
		t.Errorf("the manual (-) and the commands (+) differ:\n%s", diff)
	}
	if diff := cmp.Diff([]int{0, 0, 0, 1, 1, 1, 0}, codes); diff != "" {
		t.Errorf("exit codes: %s", diff)
	}
}

// exampleFiles returns the files by name, and as "table" the request that the SQL stands for.
func exampleFiles(blocks [][]string) map[string]string {
	files := map[string]string{}
	for _, block := range blocks {
		switch language, text := block[1], block[2]; {
		case language == "yaml" && strings.HasPrefix(text, "# "):
			files[strings.Fields(text)[1]] = text
		case language == "diff":
			files["new.yaml"] = files["bergway.yaml"]
			for _, edit := range regexp.MustCompile(`(?m)^-(.*)\n\+(.*)`).FindAllStringSubmatch(text, -1) {
				files["new.yaml"] = strings.Replace(files["new.yaml"], edit[1], edit[2], 1)
			}
		case language == "sql":
			var fields []string
			for i, column := range regexp.MustCompile(`(?m)^  (\w+) +(\w+)(?: COMMENT '(.*)')?`).FindAllStringSubmatch(text, -1) {
				fields = append(fields, fmt.Sprintf(`{"id":%d,"name":%q,"type":%q,"doc":%q,"required":false}`, i+1, column[1], column[2], column[3]))
			}
			files["table"] = `{"name":"customers","schema":{"type":"struct","fields":[` + strings.Join(fields, ",") + `]}}`
		}
	}
	return files
}
