package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"log"
	"maps"
	"os"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// history is one file for all clients, so the order of its lines is the order of events.
type history struct {
	mutex sync.Mutex
	file  *bufio.Writer
	// How far each kind of client has got, in any unit that only grows.
	progress map[string]int64
}

func newHistory(path string) *history {
	file, err := os.Create(path)
	if err != nil {
		log.Fatal(err)
	}
	return &history{file: bufio.NewWriter(file), progress: map[string]int64{}}
}

func (h *history) note(words ...any) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	fmt.Fprintln(h.file, words...)
}

func (h *history) flush() {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if err := h.file.Flush(); err != nil {
		log.Fatal(err)
	}
}

func (h *history) advance(what string, by int64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.progress[what] += by
}

func (h *history) reach(what string, place int64) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	h.progress[what] = max(h.progress[what], place)
}

func (h *history) reached() map[string]int64 {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return maps.Clone(h.progress)
}

// A sender is a client or a transactional session.
type sender interface {
	Produce(context.Context, *kgo.Record, func(*kgo.Record, error))
}

// send produces a value of the name, a space and random bytes. A transaction of "-" is none.
func (h *history) send(to sender, name, transaction, topic string, partition int32, size int, done func(error)) {
	value := append([]byte(name+" "), make([]byte, size)...)
	rand.Read(value[len(name)+1:])
	h.note("send", name, transaction, topic, partition, crc32.ChecksumIEEE(value))
	record := &kgo.Record{Topic: topic, Partition: partition, Value: value}
	to.Produce(context.Background(), record, func(record *kgo.Record, err error) {
		if err == nil {
			h.note("acked", name, record.Offset)
		} else {
			h.note("error", name, oneLine(err))
		}
		done(err)
	})
}

func nameOf(record *kgo.Record) string {
	name, _, _ := bytes.Cut(record.Value, []byte(" "))
	return string(name)
}

// noteReads passes over markers. Only errors that speak of lost records count against the broker.
func (h *history) noteReads(reader string, fetches kgo.Fetches) {
	fetches.EachError(func(topic string, partition int32, err error) {
		var loss *kgo.ErrDataLoss
		if errors.As(err, &loss) || errors.Is(err, kerr.OffsetOutOfRange) {
			h.note("loss", reader, topic, partition, oneLine(err))
		} else if !errors.Is(err, context.Canceled) {
			h.note("error", reader, oneLine(err))
		}
	})
	fetches.EachRecord(func(r *kgo.Record) {
		if !r.Attrs.IsControl() {
			h.note("read", reader, r.Topic, r.Partition, r.Offset, nameOf(r), crc32.ChecksumIEEE(r.Value))
		}
	})
}
