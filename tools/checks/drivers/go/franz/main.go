// Command franz lets the interoperability checks drive franz-go. Records are JSON lines.
//
//	franz produce -bootstrap HOST:PORT -topic T [-codec NAME] < records
//	franz consume -bootstrap HOST:PORT -topic T -partition P -offset O -count N > records
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type line struct {
	Key         string      `json:"key"`
	Value       string      `json:"value"`
	Headers     [][2]string `json:"headers"`
	TimestampMs int64       `json:"timestamp_ms"`
	Offset      int64       `json:"offset"`
}

var (
	bootstrap = flag.String("bootstrap", "", "the broker")
	topic     = flag.String("topic", "", "the topic")
	codec     = flag.String("codec", "", "the compression codec; franz-go's default if absent")
	partition = flag.Int("partition", 0, "the partition to read")
	offset    = flag.Int64("offset", 0, "the first offset to read")
	count     = flag.Int("count", 0, "how many records to read")
)

var codecs = map[string]kgo.CompressionCodec{
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	commands := map[string]func(context.Context) error{"produce": produce, "consume": consume}
	if len(os.Args) < 2 || commands[os.Args[1]] == nil {
		log.Fatal("usage: franz produce|consume [flags]")
	}
	if err := flag.CommandLine.Parse(os.Args[2:]); err != nil {
		log.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := commands[os.Args[1]](ctx); err != nil {
		log.Fatal(err)
	}
}

func connect(options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)
	return kgo.NewClient(append(options, kgo.SeedBrokers(*bootstrap), kgo.WithLogger(logger))...)
}

func produce(ctx context.Context) error {
	options := []kgo.Opt{kgo.DefaultProduceTopic(*topic)}
	if *codec != "" {
		chosen, known := codecs[*codec]
		if !known {
			return fmt.Errorf("there is no codec called %q", *codec)
		}
		options = append(options, kgo.ProducerBatchCompression(chosen))
	}
	client, err := connect(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	var records []*kgo.Record
	for input := json.NewDecoder(os.Stdin); ; {
		var in line
		if err := input.Decode(&in); errors.Is(err, io.EOF) {
			return client.ProduceSync(ctx, records...).FirstErr()
		} else if err != nil {
			return err
		}
		record := kgo.KeyStringRecord(in.Key, in.Value)
		record.Timestamp = time.UnixMilli(in.TimestampMs)
		for _, header := range in.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		records = append(records, record)
	}
}

func consume(ctx context.Context) error {
	client, err := connect(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{
		*topic: {int32(*partition): kgo.NewOffset().At(*offset)},
	}))
	if err != nil {
		return err
	}
	defer client.Close()

	output := json.NewEncoder(os.Stdout)
	for left := *count; left > 0; {
		fetches := client.PollRecords(ctx, left)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, record := range fetches.Records() {
			out := line{
				Key:         string(record.Key),
				Value:       string(record.Value),
				Headers:     [][2]string{},
				TimestampMs: record.Timestamp.UnixMilli(),
				Offset:      record.Offset,
			}
			for _, header := range record.Headers {
				out.Headers = append(out.Headers, [2]string{header.Key, string(header.Value)})
			}
			if err := output.Encode(out); err != nil {
				return err
			}
			left--
		}
	}
	return nil
}
