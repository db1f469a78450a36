package main

import (
	"encoding/binary"
	"log"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	tasks    = 100
	chunk    = 250
	pace     = time.Millisecond
	settling = 500 * time.Millisecond
	idling   = 6 * time.Second

	transactionRecords = 100
)

func produce() report {
	meter, producer := startMeter(), newProducer()
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	var acknowledged atomic.Int64
	done := func(r *kgo.Record, err error) {
		check(err)
		acknowledged.Add(1)
		spare.Put(r)
	}
	for number := range job.records {
		producer.Produce(ctx, fill(spare.Get().(*kgo.Record), number), done)
		if number == 0 && job.awaitFirst {
			check(producer.Flush(ctx))
			meter.firstRecord = time.Since(meter.started)
		}
	}
	check(producer.Flush(ctx))
	return meter.stop(tally{Records: int(acknowledged.Load())})
}

func consume() report {
	meter, consumer := startMeter(), newConsumer()
	read := readAll(consumer, &meter)
	return meter.stop(read)
}

func shareGroup() report {
	meter, consumer := startMeter(), newShareConsumer()
	read := readAll(consumer, &meter)
	consumer.MarkAcks(kgo.AckAccept)
	check(consumer.FlushAcks(ctx))
	return meter.stop(read)
}

// readAll reads the job's records, and tells the meter of the first.
func readAll(consumer *kgo.Client, meter *meter) tally {
	var read tally
	for read.Records < job.records {
		receive(consumer, func(r *kgo.Record) {
			if read.Records == 0 {
				meter.firstRecord = time.Since(meter.started)
			}
			read.add(r.Key, r.Value)
		})
	}
	return read
}

func shared() report {
	meter, producer := startMeter(), newProducer()
	var acknowledged atomic.Int64
	var all sync.WaitGroup
	for task := range tasks {
		all.Go(func() {
			var pending sync.WaitGroup
			done := func(_ *kgo.Record, err error) {
				check(err)
				pending.Done()
			}
			records := make([]kgo.Record, chunk)
			for start := task * chunk; start < job.records; start += tasks * chunk {
				size := min(chunk, job.records-start)
				pending.Add(size)
				for index := range size {
					producer.Produce(ctx, fill(&records[index], start+index), done)
				}
				pending.Wait()
				acknowledged.Add(int64(size))
			}
		})
	}
	all.Wait()
	return meter.stop(tally{Records: int(acknowledged.Load())})
}

func awaited() report {
	meter, producer := startMeter(), newProducer()
	var latencies []time.Duration
	for number := range job.records {
		sent := time.Now()
		check(producer.ProduceSync(ctx, fill(new(kgo.Record), number)).FirstErr())
		latencies = append(latencies, time.Since(sent))
	}
	return meter.stop(tally{Records: job.records}, latencies...)
}

func transactions() report {
	meter, producer := startMeter(), newProducer(kgo.TransactionalID(job.group))
	records := make([]kgo.Record, transactionRecords)
	done := func(_ *kgo.Record, err error) { check(err) }
	var latencies []time.Duration
	for start := 0; start < job.records; start += transactionRecords {
		begun := time.Now()
		check(producer.BeginTransaction())
		for index := range min(transactionRecords, job.records-start) {
			producer.Produce(ctx, fill(&records[index], start+index), done)
		}
		check(producer.Flush(ctx))
		check(producer.EndTransaction(ctx, kgo.TryCommit))
		latencies = append(latencies, time.Since(begun))
	}
	return meter.stop(tally{Records: job.records}, latencies...)
}

func paced(hasNewcomer bool) report {
	meter, c := startMeter(), openCircuit()
	sent := make([]time.Time, job.records)
	var pacer sync.WaitGroup
	pacer.Go(func() {
		start := time.Now()
		for number := 1; number < job.records; number++ {
			time.Sleep(time.Until(start.Add(time.Duration(number) * pace)))
			sent[number] = time.Now()
			c.send(number)
		}
	})
	if hasNewcomer {
		c.waitFor(job.records / 5)
		go c.read(true)
	}
	c.waitFor(job.records)
	pacer.Wait()
	if c.newcomerHasRead != hasNewcomer {
		log.Fatal("the rebalance did not end in time")
	}
	var latencies []time.Duration
	for number := 1; number < job.records; number++ {
		latencies = append(latencies, c.arrivals[number].Sub(sent[number]))
	}
	return meter.stop(c.tally, latencies...)
}

func idle() report {
	c := openCircuit()
	time.Sleep(settling)
	meter := startMeter()
	time.Sleep(idling)
	return meter.stop(c.tally)
}

// A circuit is a producer and the consumers that read it.
type circuit struct {
	producer        *kgo.Client
	inbox           chan arrival
	arrivals        []time.Time
	tally           tally
	newcomerHasRead bool
}

type arrival struct {
	at         time.Time
	key, value []byte
	atNewcomer bool
}

func openCircuit() *circuit {
	c := &circuit{
		producer: newProducer(),
		inbox:    make(chan arrival, job.records),
		arrivals: make([]time.Time, job.records),
	}
	go c.read(false)
	c.send(0)
	c.waitFor(1)
	return c
}

func (c *circuit) send(number int) {
	c.producer.Produce(ctx, fill(new(kgo.Record), number), func(_ *kgo.Record, err error) {
		check(err)
	})
}

func (c *circuit) read(atNewcomer bool) {
	for consumer := newConsumer(); ; {
		receive(consumer, func(r *kgo.Record) {
			c.inbox <- arrival{time.Now(), slices.Clone(r.Key), slices.Clone(r.Value), atNewcomer}
		})
	}
}

func (c *circuit) waitFor(records int) {
	for c.tally.Records < records {
		a := <-c.inbox
		if first := &c.arrivals[binary.BigEndian.Uint64(a.key)]; first.IsZero() {
			*first = a.at
			c.tally.add(a.key, a.value)
		}
		c.newcomerHasRead = c.newcomerHasRead || a.atNewcomer
	}
}
