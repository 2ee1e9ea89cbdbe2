package main

import "time"

func main() {
	done := make(chan bool)
	go func() {
		ticker := time.NewTicker(200 * time.Millisecond)
		for lap := 0; lap < 20; lap++ {
			<-ticker.C
		}
		time.Sleep(5 * time.Second)
		done <- true
	}()
	<-done
}
