// A bundle's lines: each leaf is in the signed tree, each readable record says what its leaf does,
// each blob is named by a leaf, and each run that the first line names is whole.
package main

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"log"
	"reflect"

	"golang.org/x/mod/sumdb/tlog"
	"google.golang.org/protobuf/encoding/protowire"
)

const (
	newestFormat = 3
	longestLine  = 256 << 20
)

// What a bundle shows of one run. Its records are numbered, so none can be left out between others.
type run struct {
	last, ordinal  int64
	started, ended bool
}

type bundle struct {
	tree           tlog.Tree
	ids            []string
	runs           map[any]*run
	hashes         map[string]bool // that the leaves hold
	records, blobs int64
	pruned         bool
}

func number(value any) int64 { return must(value.(json.Number).Int64()) }

func bytesOf(value any) []byte { return must(base64.StdEncoding.DecodeString(value.(string))) }

func texts(value any) (all []string) {
	if value == nil {
		return nil
	}
	for _, item := range value.([]any) {
		all = append(all, item.(string))
	}
	return all
}

// A member that nothing checks could say anything.
func allowOnly(line object, names ...string) {
	known := 0
	for _, name := range names {
		if _, found := line[name]; found {
			known++
		}
	}
	if known != len(line) {
		log.Fatalf("a line holds more than %q", names)
	}
}

func (b *bundle) checkHead(line object, trusted, anchor string) {
	if line["portero_bundle"] == nil {
		log.Fatal(`this is not a bundle; "portero export RUN" writes one`)
	} else if format := number(line["portero_bundle"]); format > newestFormat {
		log.Fatalf("the bundle has format %d; use a newer portero-verify", format)
	}
	allowOnly(line, "portero_bundle", "run", "runs", "key", "checkpoint", "handovers")
	key := line["key"].(string)
	b.tree = openCheckpoint("the bundle's checkpoint", line["checkpoint"].(string), key)
	checkKeys(trusted, key, b.tree.N, texts(line["handovers"]))
	if anchor != "" && openCheckpoint("the given checkpoint", anchor, key) != b.tree {
		log.Fatal(`the bundle's tree is not that of the given checkpoint; make it with ` +
			`"portero export --checkpoint FILE"`)
	}
	if b.ids = texts(line["runs"]); b.ids == nil || line["run"] != nil {
		b.ids = append(b.ids, line["run"].(string))
	}
	for _, id := range b.ids {
		if b.runs[id] != nil {
			log.Fatalf("run %q stands twice", id)
		}
		b.runs[id] = &run{}
	}
}

func ordinalOf(leaf []byte) int64 {
	for len(leaf) > 0 {
		number, _, size := protowire.ConsumeField(leaf)
		if number == 40 {
			ordinal, _ := protowire.ConsumeVarint(leaf[protowire.SizeTag(number):])
			return int64(ordinal)
		}
		leaf = leaf[size:]
	}
	return 0
}

func (r *run) add(seq, ordinal int64, kind any) {
	if seq <= r.last || ordinal != 0 && r.ordinal != 0 && ordinal != r.ordinal+1 {
		log.Fatalf("record %d is out of order, or one before it was left out", seq)
	}
	if ordinal != 0 {
		r.ordinal = ordinal
	}
	r.last, r.started, r.ended = seq, r.started || kind == "start", r.ended || kind == "end"
}

func (b *bundle) noteHashes(value any) {
	switch value := value.(type) {
	case string:
		if len(value) == 2*sha256.Size {
			b.hashes[value] = true
		}
	case []any:
		for _, item := range value {
			b.noteHashes(item)
		}
	case object:
		for _, member := range value {
			b.noteHashes(member)
		}
	}
}

func (b *bundle) checkRecord(line object) {
	allowOnly(line, "leaf", "proof", "record")
	leaf, proof := bytesOf(line["leaf"]), tlog.RecordProof{}
	for _, hash := range texts(line["proof"]) {
		proof = append(proof, must(tlog.ParseHash(hash)))
	}
	signed := decode(leaf, record, object{})
	seq := number(signed["seq"])
	if tlog.CheckRecord(proof, b.tree.N, b.tree.Hash, seq-1, tlog.RecordHash(leaf)) != nil {
		log.Fatalf("record %d is not in the signed tree", seq)
	}
	b.noteHashes(signed)
	delete(signed, "candidates") // which are signed, and not shown
	if !reflect.DeepEqual(dropEmpty(signed), dropEmpty(line["record"].(object))) {
		log.Fatalf("record %d does not say what its leaf does", seq)
	}
	if own := b.runs[signed["run"]]; own != nil {
		own.add(seq, ordinalOf(leaf), signed["kind"])
	} else if signed["kind"] == "prune" {
		b.pruned = b.pruned || signed["records_through"] != nil
	} else {
		log.Fatalf("record %d is of a run that the first line does not name", seq)
	}
	b.records++
}

func (b *bundle) checkBlob(line object) {
	allowOnly(line, "blob", "sha256")
	sum := sha256.Sum256(bytesOf(line["blob"]))
	if name := hex.EncodeToString(sum[:]); line["sha256"] != any(name) || !b.hashes[name] {
		log.Fatalf("the blob %q has another hash, or no record names it", line["sha256"])
	}
	b.blobs++
}

func checkBundle(from io.Reader, key, anchor string) *bundle {
	b := &bundle{runs: map[any]*run{}, hashes: map[string]bool{}}
	input := bufio.NewScanner(from)
	input.Buffer(nil, longestLine)
	next := func() object {
		if !input.Scan() {
			must(0, input.Err())
			log.Fatal("the bundle is empty, or was cut short")
		} else if !json.Valid(input.Bytes()) {
			log.Fatal("a line is not JSON, so this is no bundle, or it was edited or cut")
		}
		return parseJSON(input.Bytes()).(object)
	}

	b.checkHead(next(), key, anchor)
	line := next()
	for ; line["leaf"] != nil; line = next() {
		b.checkRecord(line)
	}
	for ; line["blob"] != nil; line = next() {
		b.checkBlob(line)
	}
	allowOnly(line, "records", "blobs")
	if number(line["records"]) != b.records || number(line["blobs"]) != b.blobs || input.Scan() {
		log.Fatal("the last line does not count the others, or something follows it")
	}
	must(0, input.Err())
	for id, own := range b.runs {
		if own.last == 0 || !own.started && !b.pruned {
			log.Fatalf("the first records of run %q were left out", id)
		}
	}
	return b
}
