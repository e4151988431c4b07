// Command witness writes and reads with franz-go's idempotent, grouped and transactional clients,
// and notes all that they are told. history.py has the lines, and judges them.
//
//	witness BOOTSTRAP HISTORY_FILE
//
// It obeys two commands, and answers each with "ok" or with what did not happen in time:
//
//	check    waits until every client has got on, and notes the offsets that the brokers give
//	finish   stops the writers, waits until the readers have everything, and ends
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	plainTopic  = "plain"
	atomicTopic = "atomic"
	copiesTopic = "copies"
	partitions  = 3
	patience    = 90 * time.Second
)

var topics = []string{plainTopic, atomicTopic, copiesTopic}

type witness struct {
	*history
	bootstrap []string
	keeper    *keeper
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: witness BOOTSTRAP HISTORY_FILE")
	}
	w := witness{newHistory(os.Args[2]), strings.Split(os.Args[1], ","), &keeper{}}
	writers, stopWriters := start(map[string]role{
		"p0": w.produce, "p1": w.produce, "t0": w.transact, "t1": w.transact, keeperName: w.keep,
	})
	copiers, stopCopiers := start(map[string]role{"c0": w.copy, "c1": w.copy})
	start(map[string]role{"reader": w.readAssigned, "member0": w.readInGroup, "member1": w.readInGroup})

	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var err error
		switch input.Text() {
		case "check":
			err = w.check()
		case "finish":
			stopWriters()
			writers.Wait()
			if err = w.untilGroupIsAtEnd(copiersGroup); err == nil {
				stopCopiers()
				copiers.Wait()
				err = w.untilAllIsRead()
			}
		default:
			log.Fatalf("there is no command called %s", input.Text())
		}
		w.flush()
		if err != nil {
			fmt.Println(oneLine(err))
		} else {
			fmt.Println("ok")
		}
		if input.Text() == "finish" {
			return
		}
	}
}

// A role runs one client under a name, until its context ends.
type role func(ctx context.Context, name string)

func start(roles map[string]role) (*sync.WaitGroup, context.CancelFunc) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for name, run := range roles {
		running.Go(func() { run(ctx, name) })
	}
	return &running, stop
}

// options shortens the time limits, so that a client soon gives up on a broker that is silent.
func (w witness) options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(w.bootstrap...),
		kgo.DialTimeout(time.Second),
		kgo.RequestTimeoutOverhead(time.Second),
		kgo.ProduceRequestTimeout(time.Second),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.TransactionTimeout(5 * time.Second),
		kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.SessionTimeout(6 * time.Second),
		kgo.RebalanceTimeout(6 * time.Second),
		kgo.HeartbeatInterval(300 * time.Millisecond),
	}, more...)
}

func (w witness) client(more ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(w.options(more...)...)
	if err != nil {
		log.Fatal(err)
	}
	return client
}

func oneLine(err error) string {
	return strings.ReplaceAll(err.Error(), "\n", " ")
}
