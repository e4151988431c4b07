package main

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	uncommitted = 0
	committed   = 1
)

// eventually gives each attempt a new client, which remembers no leader of before a fault.
func (w witness) eventually(attempt func(*kgo.Client) error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		client := w.client()
		err := attempt(client)
		client.Close()
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func (w witness) check() error {
	before := w.reached()
	w.note("asking")
	err := w.eventually(func(client *kgo.Client) error {
		ends, err := latest(client, uncommitted)
		if err != nil {
			return err
		}
		stored, err := storedBy(client, readersGroup)
		if err != nil {
			return err
		}
		for place, end := range ends {
			w.note("latest", place, end)
		}
		for place, offset := range stored {
			w.note("resumes", place.partition, offset)
		}
		return nil
	})
	if err == nil {
		err = w.readKept()
	}
	if err != nil {
		return err
	}
	clients := []string{"p0", "p1", "t0", "t1", keeperName, copiersGroup, readersGroup}
	for _, topic := range topics {
		clients = append(clients, place{topic, 0}.String())
	}
	return w.eventually(func(*kgo.Client) error {
		now := w.reached()
		for _, name := range clients {
			if now[name] == before[name] {
				return fmt.Errorf("%s has made no progress", name)
			}
		}
		return nil
	})
}

func (w witness) untilGroupIsAtEnd(group string) error {
	return w.eventually(func(client *kgo.Client) error {
		ends, err := latest(client, uncommitted)
		if err != nil {
			return err
		}
		stored, err := storedBy(client, group)
		for place, offset := range stored {
			if offset != ends[place] {
				return fmt.Errorf("the %s stand at %d of %d in %s", group, offset, ends[place], place)
			}
		}
		return err
	})
}

func (w witness) untilAllIsRead() error {
	if err := w.untilGroupIsAtEnd(readersGroup); err != nil {
		return err
	}
	return w.eventually(func(client *kgo.Client) error {
		ends, err := latest(client, uncommitted)
		if err != nil {
			return err
		}
		stable, err := latest(client, committed)
		if err != nil || !maps.Equal(stable, ends) {
			return fmt.Errorf("a transaction hangs: stable %v, ends %v, error %v", stable, ends, err)
		}
		for place, end := range ends {
			if at := w.reached()[place.String()]; at != end {
				return fmt.Errorf("the reader stands at %d of %d in %s", at, end, place)
			}
		}
		return nil
	})
}

func latest(client *kgo.Client, isolation int8) (map[place]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	request.IsolationLevel = isolation
	for _, name := range topics {
		topic := kmsg.ListOffsetsRequestTopic{Topic: name}
		for partition := range int32(partitions) {
			asked := kmsg.NewListOffsetsRequestTopicPartition()
			asked.Partition, asked.Timestamp = partition, -1
			topic.Partitions = append(topic.Partitions, asked)
		}
		request.Topics = append(request.Topics, topic)
	}
	answer, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return nil, err
	}
	ends := map[place]int64{}
	for _, topic := range answer.Topics {
		for _, each := range topic.Partitions {
			if err := kerr.ErrorForCode(each.ErrorCode); err != nil {
				return nil, err
			}
			ends[place{topic.Topic, each.Partition}] = each.Offset
		}
	}
	return ends, nil
}

func storedBy(client *kgo.Client, group string) (map[place]int64, error) {
	topic := kmsg.OffsetFetchRequestTopic{Topic: plainTopic}
	for partition := range int32(partitions) {
		topic.Partitions = append(topic.Partitions, partition)
	}
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, request.Topics = group, []kmsg.OffsetFetchRequestTopic{topic}
	answer, err := request.RequestWith(context.Background(), client)
	if err != nil {
		return nil, err
	}
	if answer.ErrorCode != 0 || len(answer.Topics) != 1 {
		return nil, fmt.Errorf("no offsets of the %s: %v", group, kerr.ErrorForCode(answer.ErrorCode))
	}
	stored := map[place]int64{}
	for _, each := range answer.Topics[0].Partitions {
		if err := kerr.ErrorForCode(each.ErrorCode); err != nil {
			return nil, err
		}
		stored[place{plainTopic, each.Partition}] = each.Offset
	}
	return stored, nil
}
