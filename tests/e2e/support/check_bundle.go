// Checks a bundle on stdin with Go's own signed-note and Merkle code, and none of Portero's.
// Usage: check-bundle KEY
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type line struct {
	Checkpoint string
	Leaf       []byte
	Proof      tlog.RecordProof
	Record     struct{ Seq int64 }
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	verifiers := note.VerifierList(must(note.NewVerifier(os.Args[1])))
	var tree tlog.Tree
	proofs := 0
	for input := json.NewDecoder(os.Stdin); ; {
		var next line
		err := input.Decode(&next)
		if err == io.EOF {
			break
		}
		must(0, err)
		if next.Checkpoint != "" {
			body := strings.Split(must(note.Open([]byte(next.Checkpoint), verifiers)).Text, "\n")
			tree = tlog.Tree{N: must(strconv.ParseInt(body[1], 10, 64)), Hash: must(tlog.ParseHash(body[2]))}
		}
		if next.Leaf != nil {
			must(0, tlog.CheckRecord(next.Proof, tree.N, tree.Hash, next.Record.Seq-1, tlog.RecordHash(next.Leaf)))
			proofs++
		}
	}
	fmt.Printf("%d proofs in a tree of %d\n", proofs, tree.N)
}
