package daemon

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// unmapStartupCode takes the program's own read-only pages out of the resident set. Hundreds of
// packages initialise themselves once, which maps half the binary for good; what serving needs
// comes back from the page cache as it runs. The kernel can then reclaim the rest first.
func unmapStartupCode() {
	program, err := os.Executable()
	if err != nil {
		return
	}
	smaps, _ := os.ReadFile("/proc/self/smaps")
	var start, end uintptr
	for line := range strings.Lines(string(smaps)) {
		switch fields := strings.Fields(line); {
		case len(fields) < 2:
		case !strings.HasSuffix(fields[0], ":"): // a mapping begins
			start, end = 0, 0
			if strings.HasSuffix(line, " "+program+"\n") && !strings.Contains(fields[1], "w") {
				_, _ = fmt.Sscanf(fields[0], "%x-%x", &start, &end)
			}
		case fields[0] == "Anonymous:" && fields[1] != "0":
			end = 0 // it has been written to, by relocation or a debugger, and is no longer the file's
		case fields[0] == "Swap:" && fields[1] == "0" && end > start:
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
