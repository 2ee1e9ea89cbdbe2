import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/** Two threads that cross their monitors, or with the argument "sleeps", a program that only waits for a timer. */
public class Waits {
    static void take(Object first, Object second, CountDownLatch together) {
        synchronized (first) {
            together.countDown();
            while (together.getCount() > 0) Thread.onSpinWait();
            synchronized (second) {}
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("sleeps")) {
            Thread.sleep(3000);
            var timers = Executors.newScheduledThreadPool(1);
            timers.schedule(() -> 0, Long.parseLong(arguments[1]), TimeUnit.SECONDS).get();
            timers.shutdown();
            return;
        }
        Object one = new Object(), other = new Object();
        var together = new CountDownLatch(2);
        new Thread(() -> take(one, other, together), "sender").start();
        take(other, one, together);
    }
}
