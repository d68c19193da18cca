// portero-verify checks a bundle with Go's own signed-note, Merkle and protobuf code, and none of
// Portero's. It trusts the key that it is given, and nothing in the bundle.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

const usage = `Usage: portero-verify [--checkpoint FILE] KEY [BUNDLE]
Checks a bundle from "portero export", by default on standard input. KEY is what "portero key"
printed, or a file that holds it. Exits with 1 on any mismatch.

  --checkpoint FILE   a checkpoint that was kept elsewhere, whose tree must be the bundle's
`

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A key or a checkpoint, as an editor or a mail program may have saved it.
func readNote(path string) string {
	saved := strings.TrimPrefix(string(must(os.ReadFile(path))), "\ufeff")
	return strings.TrimSpace(strings.ReplaceAll(saved, "\r\n", "\n"))
}

func readKey(given string) string {
	if _, err := os.Stat(given); err == nil || !strings.Contains(given, "+") {
		given = readNote(given)
	}
	if _, err := note.NewVerifier(given); err != nil {
		log.Fatal(`the key is not one that "portero key" prints (NAME+ID+KEY)`)
	}
	return given
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("portero-verify: NOT VERIFIED: ")
	checkpoint := flag.String("checkpoint", "", "")
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	flag.Parse()
	if flag.NArg() < 1 || flag.NArg() > 2 {
		flag.Usage()
		os.Exit(2)
	}
	// Such as a value of a type or a range that no bundle has.
	defer func() {
		if cause := recover(); cause != nil {
			log.Fatalf("the bundle is malformed, or of a later release: %v", cause)
		}
	}()

	key, anchor, input := readKey(flag.Arg(0)), "", os.Stdin
	if *checkpoint != "" {
		anchor = readNote(*checkpoint) + "\n"
	}
	if flag.NArg() == 2 && flag.Arg(1) != "-" {
		input = must(os.Open(flag.Arg(1)))
	}
	found := checkBundle(input, key, anchor)
	must(fmt.Printf("%d proofs in a tree of %d\n", found.records, found.tree.N))
	for _, id := range found.ids {
		if run := found.runs[id]; !run.started || !run.ended {
			fmt.Fprintf(os.Stderr, "Incomplete: run %q lacks its first records or its end\n", id)
		}
	}
}
