/* Makes each kind of PMI-2 call through a libpmi2, and checks what comes back. Any argument leaves
 * semicolons out of values; `plain` also leaves out names and the ring. */
#include <assert.h>
#include <pmi2.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    int plain = argc > 1 && !strcmp(argv[1], "plain");
    const char *form = argc > 1 ? "a-%d" : "a;b=c %d;";
    char job[256], key[64], wanted[64], value[PMI2_MAX_VALLEN], right[PMI2_MAX_VALLEN];
    int spawned, size, rank, appnum, length, found, position, ranks;

    assert(PMI2_Init(&spawned, &size, &rank, &appnum) == PMI2_SUCCESS);
    assert(PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);
    assert(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) == PMI2_SUCCESS);
    assert(found && !strcmp(value, "(vector,(0,2,2))"));

    /* The client doubles each semicolon, and must get single ones back. */
    snprintf(key, sizeof key, "key-%d", rank);
    snprintf(value, sizeof value, form, rank);
    assert(PMI2_KVS_Put(key, value) == PMI2_SUCCESS);
    if (rank == 0 && !plain)
        assert(PMI2_Nameserv_publish("service", NULL, "port") == PMI2_SUCCESS);
    assert(PMI2_KVS_Fence() == PMI2_SUCCESS);
    snprintf(key, sizeof key, "key-%d", (rank + 1) % size);
    snprintf(wanted, sizeof wanted, form, (rank + 1) % size);
    assert(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length) == PMI2_SUCCESS);
    assert(!strcmp(value, wanted));

    snprintf(wanted, sizeof wanted, "node-%d", rank / 2);
    if (rank % 2 == 0)
        assert(PMI2_Info_PutNodeAttr("segment", wanted) == PMI2_SUCCESS);
    assert(PMI2_Info_GetNodeAttr("segment", value, sizeof value, &found, 1) == PMI2_SUCCESS);
    assert(found && !strcmp(value, wanted));
    if (plain)
        return PMI2_Finalize();

    assert(PMI2_Nameserv_lookup("service", NULL, value, sizeof value) == PMI2_SUCCESS);
    assert(!strcmp(value, "port"));
    snprintf(key, sizeof key, "%d", rank);
    snprintf(wanted, sizeof wanted, "%d", (rank + size - 1) % size);
    assert(PMIX_Ring(key, &position, &ranks, value, right, sizeof value) == PMI2_SUCCESS);
    assert(position == rank && ranks == size && !strcmp(value, wanted));
    return PMI2_Finalize();
}
