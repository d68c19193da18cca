// Checkpoints, and the hand-overs by which one key leads to the next.
package main

import (
	"log"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// The lines of a note that every one of the keys has signed.
func openNote(what, text string, keys ...string) []string {
	var lines []string
	for _, key := range keys {
		opened, err := note.Open([]byte(text), note.VerifierList(must(note.NewVerifier(key))))
		if err != nil {
			log.Fatalf("%s is not signed by %q", what, key)
		}
		lines = strings.Split(strings.TrimSuffix(opened.Text, "\n"), "\n")
	}
	return lines
}

func treeOf(size, root string) tlog.Tree {
	return tlog.Tree{N: int64(must(strconv.ParseUint(size, 10, 63))), Hash: must(tlog.ParseHash(root))}
}

func nameOf(key string) string {
	name, _, _ := strings.Cut(key, "+")
	return name
}

func openCheckpoint(what, text, key string) tlog.Tree {
	lines := openNote(what, text, key)
	if len(lines) < 3 || lines[0] != nameOf(key) {
		log.Fatalf("%s is not one of %q", what, nameOf(key))
	}
	return treeOf(lines[1], lines[2])
}

// Walks back from the key that signed a tree of `size`, and must meet the one that is trusted.
func checkKeys(trusted, key string, size int64, handovers []string) {
	met := key == trusted
	for i := len(handovers) - 1; i >= 0; i-- {
		lines := openNote("a hand-over", handovers[i], key)
		if len(lines) != 5 || lines[0] != "portero key hand-over" || lines[2] != key ||
			nameOf(lines[1]) != nameOf(key) || treeOf(lines[3], lines[4]).N >= size {
			log.Fatalf("the hand-over to the key %q is not valid", key)
		}
		key, size = lines[1], treeOf(lines[3], lines[4]).N
		openNote("a hand-over", handovers[i], key)
		met = met || key == trusted
	}
	if !met {
		log.Fatal("the bundle has another key. One from before a rotation needs a key of its own " +
			"time, or an earlier one")
	}
}
