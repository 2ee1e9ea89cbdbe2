/* Makes the file `listening`, and prints the traffic class of the first RoCE v2 packet on the given interface. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>

enum { ROCE_PORT = 4791 };

int main(int argc, char **argv) {
    struct sockaddr_ll cable = {AF_PACKET, htons(ETH_P_IP), if_nametoindex(argv[1])};
    struct { struct iphdr ip; struct udphdr udp; } packet;
    int tap = socket(AF_PACKET, SOCK_DGRAM, 0);
    if (bind(tap, (struct sockaddr *)&cable, sizeof cable) || !fopen("listening", "w")) return perror(argv[1]), 1;
    while (recv(tap, &packet, sizeof packet, 0) > 0)
        if (packet.ip.protocol == IPPROTO_UDP && ntohs(packet.udp.dest) == ROCE_PORT)
            return printf("class %d\n", packet.ip.tos) < 0;
    return 1;
}
