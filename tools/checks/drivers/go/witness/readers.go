package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const readersGroup = "readers"

// readAssigned reads every partition from its start, with no group, so it may skip and repeat nothing.
func (w witness) readAssigned(ctx context.Context, name string) {
	client := w.client(kgo.ConsumeTopics(topics...), kgo.KeepControlRecords())
	defer client.Close()
	for ctx.Err() == nil {
		fetches := client.PollFetches(ctx)
		w.noteReads(name, fetches)
		fetches.EachRecord(func(r *kgo.Record) { w.reach(place{r.Topic, r.Partition}.String(), r.Offset+1) })
		time.Sleep(5 * time.Millisecond)
	}
}

func (w witness) readInGroup(ctx context.Context, name string) {
	client := w.client(kgo.ConsumerGroup(readersGroup), kgo.ConsumeTopics(plainTopic), kgo.DisableAutoCommit())
	defer client.Close()
	for ctx.Err() == nil {
		polling, cancel := context.WithTimeout(ctx, time.Second)
		fetches := client.PollFetches(polling)
		cancel()
		if fetches.NumRecords() > 0 || polling.Err() != context.DeadlineExceeded {
			w.noteReads(name, fetches)
		}
		offsets := client.UncommittedOffsets()
		client.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, answer *kmsg.OffsetCommitResponse, err error) {
			if err != nil {
				return
			}
			for _, topic := range answer.Topics {
				for _, each := range topic.Partitions {
					if each.ErrorCode == 0 {
						w.note("stored", each.Partition, offsets[plainTopic][each.Partition].Offset)
						w.advance(readersGroup, 1)
					}
				}
			}
		})
		time.Sleep(50 * time.Millisecond)
	}
}

type place struct {
	topic     string
	partition int32
}

func (p place) String() string {
	return fmt.Sprint(p.topic, " ", p.partition)
}
