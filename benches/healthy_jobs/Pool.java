import java.math.BigInteger;
import java.util.concurrent.Executors;

public class Pool {
    public static void main(String[] arguments) throws Exception {
        var pool = Executors.newFixedThreadPool(2);
        pool.submit(() -> BigInteger.valueOf(7).pow(3_000_000).toString().length()).get();
        Thread.sleep(4000);
        pool.shutdown();
    }
}
