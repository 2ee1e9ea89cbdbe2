// A worker that sends to a channel that nobody reads, or with a duration as its argument, one that only sleeps.
package main

import (
	"os"
	"os/signal"
	"sync"
	"time"
)

func report(results chan int, group *sync.WaitGroup) {
	defer group.Done()
	if pause, err := time.ParseDuration(os.Args[1]); err == nil {
		time.Sleep(pause)
	} else {
		results <- 1
	}
}

func main() {
	// With a signal to wait for, Go's own check for deadlock never fires.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	var group sync.WaitGroup
	results := make(chan int)
	for i := 0; i < 3; i++ {
		group.Add(1)
		go report(results, &group)
	}
	group.Wait()
}
