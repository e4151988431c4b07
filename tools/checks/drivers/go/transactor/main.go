// Command transactor runs transactions on sarama, a step at a time. transactors.py has the protocol.
//
//	transactor BOOTSTRAP
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/IBM/sarama"
)

const quiet = 200 * time.Millisecond

type transactor struct {
	bootstrap []string
	producers map[string]sarama.SyncProducer
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: transactor BOOTSTRAP")
	}
	t := transactor{strings.Split(os.Args[1], ","), map[string]sarama.SyncProducer{}}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if values, err := t.obey(strings.Fields(input.Text())); err != nil {
			fmt.Println("error", strings.ReplaceAll(err.Error(), "\n", " "))
		} else {
			fmt.Println("ok", strings.Join(values, " "))
		}
	}
}

func (t transactor) obey(words []string) (values []string, err error) {
	producer := t.producers[words[1]]
	switch words[0] {
	case "init":
		t.producers[words[1]], err = t.newProducer(words[2], number(words[3]))
	case "begin":
		err = producer.BeginTxn()
	case "send":
		_, _, err = producer.SendMessage(&sarama.ProducerMessage{
			Topic: words[2], Partition: number(words[3]), Value: sarama.StringEncoder(words[4]),
		})
	case "offset":
		err = producer.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{
			words[2]: {{Partition: number(words[3]), Offset: int64(number(words[4])), LeaderEpoch: -1}},
		}, words[5])
	case "commit":
		err = producer.CommitTxn()
	case "abort":
		err = producer.AbortTxn()
	case "read":
		values, err = t.read(words[1], words[2], number(words[3]), words[4])
	default:
		log.Fatalf("there is no command called %s", words[0])
	}
	return values, err
}

func (t transactor) newProducer(id string, timeoutMs int32) (sarama.SyncProducer, error) {
	config := sarama.NewConfig()
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Transaction.ID = id
	config.Producer.Transaction.Timeout = time.Duration(timeoutMs) * time.Millisecond
	return sarama.NewSyncProducer(t.bootstrap, config)
}

func (t transactor) read(isolation, topic string, partition int32, last string) ([]string, error) {
	config := sarama.NewConfig()
	config.Consumer.MaxWaitTime = quiet / 2
	config.Consumer.Return.Errors = true
	if isolation == "read_committed" {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	consumer, err := sarama.NewConsumer(t.bootstrap, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	claim, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
	if err != nil {
		return nil, err
	}
	defer claim.Close()
	var values []string
	for {
		select {
		case message := <-claim.Messages():
			values = append(values, string(message.Value))
		case err := <-claim.Errors():
			return nil, err
		case <-time.After(quiet):
			if slices.Contains(values, last) {
				return values, nil
			}
		}
	}
}

func number(word string) int32 {
	parsed, err := strconv.ParseInt(word, 10, 32)
	if err != nil {
		log.Fatal(err)
	}
	return int32(parsed)
}
