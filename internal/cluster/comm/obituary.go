package comm

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
)

// obituary reads until its rank is gone. A killed rank has sent it nothing, and a crashed one Go's report. A crash in
// the MPI library is told apart because it may be no fault of that rank: MPICH 5.0 on UCX follows a null pointer when
// it is asked to send to a process that has just died.
const obituary = `trap '' USR1
fate='died: it was killed, perhaps for lack of memory'
while read -r line; do
	case $line in
	dismissed) exit ;;
	*'during cgo execution'*)
		fate='crashed inside the MPI library; if another rank died, that is the cause'
		break ;;
	*) fate='died: it crashed' ;;
	esac
done
while read -r line; do :; done
echo "shoal: rank $0 $fate" >&2`

// announceDeath has a shell name this rank if its process ends before dismiss is called, by SIGKILL for instance.
// The other ranks cannot: MPICH's launcher kills them on the spot, and then prints only a process id. It waits for
// the shell, which inherits the connection by which it watches the rank. Where there is no shell, nothing is said.
func announceDeath(rank int) (dismiss func()) {
	heard, lifeline, err := os.Pipe()
	if err != nil {
		return func() {}
	}
	shell := exec.Command("/bin/sh", "-c", obituary, strconv.Itoa(rank))
	shell.Env, shell.Stdin, shell.Stderr = []string{}, heard, os.Stderr
	err = shell.Start()
	_ = heard.Close()
	if err != nil {
		_ = lifeline.Close()
		return func() {}
	}
	_ = debug.SetCrashOutput(lifeline, debug.CrashOptions{}) // without it a crash reads as a kill
	return func() {
		_ = debug.SetCrashOutput(nil, debug.CrashOptions{})
		_, _ = fmt.Fprintln(lifeline, "dismissed") // fails only if the shell is already gone
		_ = lifeline.Close()
		_ = shell.Wait()
	}
}
