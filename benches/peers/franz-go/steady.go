package main

import (
	"encoding/binary"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func steady() report {
	producer, consumer := newProducer(), newConsumer()
	spare := sync.Pool{New: func() any { return new(kgo.Record) }}
	done := func(r *kgo.Record, err error) {
		check(err)
		spare.Put(r)
	}
	send := func(number int) { producer.Produce(ctx, fill(spare.Get().(*kgo.Record), number), done) }

	// Times are kept as durations, which hold no pointer for the collector to follow.
	origin := time.Now()
	arrivals := make([]time.Duration, job.records)
	bursts := make([]time.Duration, 0, job.records/job.burst+1)
	var read tally
	arrived := func(r *kgo.Record) {
		arrivals[binary.BigEndian.Uint64(r.Key)] = time.Since(origin)
		read.add(r.Key, r.Value)
	}
	waitFor := func(records int) {
		for read.Records < records {
			receive(consumer, arrived)
		}
	}
	// Once the first record has gone round, both ends are known to be ready.
	send(0)
	waitFor(1)

	meter := startMeter()
	var pacer sync.WaitGroup
	pacer.Go(func() {
		for start := 1; start < job.records; start += job.burst {
			time.Sleep(time.Until(meter.started.Add(time.Duration(len(bursts)) * pace)))
			bursts = append(bursts, time.Since(origin))
			for number := start; number < min(start+job.burst, job.records); number++ {
				send(number)
			}
		}
	})
	waitFor(job.records)
	pacer.Wait()
	result := meter.stop(read)
	for index, at := range arrivals[1:] {
		result.Latencies = append(result.Latencies, at-bursts[index/job.burst])
	}
	return result
}
