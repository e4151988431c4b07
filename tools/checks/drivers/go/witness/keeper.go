package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

const (
	keeperName  = "keeper"
	keptGroups  = 2000
	keeperPause = 50 * time.Millisecond
)

// A keeper commits each offset to another group. A member soon commits again, which would hide a loss.
type keeper struct {
	mutex sync.Mutex
	// The acknowledged offsets since the last check, and between the two before.
	recent, earlier []int64
}

func keptGroup(offset int64) string {
	return fmt.Sprint("kept", offset%keptGroups)
}

func (w witness) keep(ctx context.Context, name string) {
	// Later versions name a topic by its id.
	client := w.client(kgo.MaxVersions(kversion.V3_7_0()))
	defer client.Close()
	for offset := int64(0); ctx.Err() == nil; offset++ {
		if err := commit(ctx, client, keptGroup(offset), offset); err != nil {
			w.note("error", name, oneLine(err))
		} else {
			w.keeper.mutex.Lock()
			w.keeper.recent = append(w.keeper.recent, offset)
			w.keeper.mutex.Unlock()
			w.advance(name, 1)
		}
		time.Sleep(keeperPause)
	}
}

func commit(ctx context.Context, client *kgo.Client, group string, offset int64) error {
	partition := kmsg.NewOffsetCommitRequestTopicPartition()
	partition.Offset = offset
	request := kmsg.NewPtrOffsetCommitRequest()
	request.Group = group
	request.Topics = []kmsg.OffsetCommitRequestTopic{
		{Topic: plainTopic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{partition}},
	}
	answer, err := request.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(answer.Topics[0].Partitions[0].ErrorCode)
}

// readKept reads each offset back in two checks, so that a fault comes between its commit and one of them.
func (w witness) readKept() error {
	w.keeper.mutex.Lock()
	due := append(w.keeper.earlier, w.keeper.recent...)
	w.keeper.earlier, w.keeper.recent = w.keeper.recent, nil
	w.keeper.mutex.Unlock()
	return w.eventually(func(client *kgo.Client) error {
		for ; len(due) > 0; due = due[1:] {
			stored, err := storedBy(client, keptGroup(due[0]))
			if err != nil {
				return err
			}
			w.note("kept", due[0], stored[place{plainTopic, 0}])
		}
		return nil
	})
}
