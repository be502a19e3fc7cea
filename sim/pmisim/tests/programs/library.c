/* Checks pmisim's own libraries through their headers. The first argument picks the checks. */
#include <assert.h>
#include <pmi.h>
#include <pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int rank, size, spawned;
static char job[256], key[64], value[1024];

static void exchange(void)
{
    int clique[8], count;
    assert(PMI_Init(&spawned) == 0 && PMI_Get_rank(&rank) == 0 && PMI_Get_size(&size) == 0);
    assert(PMI_KVS_Get_my_name(job, sizeof job) == 0);
    sprintf(key, "key-%d", rank);
    assert(PMI_KVS_Put(job, key, key) == 0 && PMI_KVS_Commit(job) == 0 && PMI_Barrier() == 0);
    sprintf(key, "key-%d", (rank + 1) % size);
    assert(PMI_KVS_Get(job, key, value, sizeof value) == 0 && !strcmp(value, key));
    assert(PMI_Get_clique_size(&count) == 0 && PMI_Get_clique_ranks(clique, 8) == 0);
    printf("rank %d shares a node with %d to %d\n", rank, clique[0], clique[count - 1]);
}

/* Prints the code for each mistake. */
static void mistakes(void)
{
    char small[4] = "abc", long_text[2000] = {0};
    memset(long_text, 'x', sizeof long_text - 1);
    printf("before init %d\n", PMI_Get_rank(&rank));
    printf("null for init %d\n", PMI_Init(NULL));
    assert(PMI_Init(&spawned) == 0 && PMI_KVS_Get_my_name(job, sizeof job) == 0);
    assert(PMI_KVS_Put(job, "k", "four") == 0 && PMI_Barrier() == 0);
    printf("null %d %d %d\n", PMI_Get_size(NULL), PMI_KVS_Put(job, NULL, "v"), PMI_Publish_name("s", NULL));
    printf("short buffer %d %d %d\n", PMI_KVS_Get(job, "k", small, 4), PMI_KVS_Get(job, "k", small, -1),
           PMI_KVS_Get_my_name(small, 4));
    printf("long key, value, name %d %d %d\n", PMI_KVS_Put(job, long_text, "v"), PMI_KVS_Put(job, "k", long_text),
           PMI_KVS_Put(long_text, "k", "v"));
    printf("newline %d\n", PMI_KVS_Put(job, "k", "a\ncmd=abort"));
    printf("absent key %d\n", PMI_KVS_Get(job, "absent", value, sizeof value));
    printf("publish %d\n", PMI_Publish_name("s", "p"));
    assert(!strcmp(small, "abc"));
}

static void spawn(char *self)
{
    const char *programs[] = {self}, *args[] = {"spawn", NULL}, **argvs[] = {args};
    const PMI_keyval_t preput[] = {{"parent", "here"}};
    int sizes[] = {2}, errors[] = {9, 9};
    assert(PMI_Init(&spawned) == 0 && PMI_KVS_Get_my_name(job, sizeof job) == 0);
    if (spawned)
        assert(PMI_KVS_Get(job, "parent", value, sizeof value) == 0 && !strcmp(value, "here"));
    else
        assert(PMI_Spawn_multiple(1, programs, argvs, sizes, NULL, NULL, 1, preput, errors) == 0 && !errors[1]);
}

#ifdef CRAY
/* Starts through PMI-2 and goes on through PMI-1, as Open MPI did. */
static void cray(void)
{
    int all[4], appnum, count, *nodes;
    char big[3000];
    assert(PMI2_Init(&spawned, &size, &rank, &appnum) == PMI_SUCCESS);
    assert(PMI_Get_rank(&count) == 0 && count == rank);
    assert(PMI_Allgather(&rank, all, sizeof rank) == 0);
    for (size_t i = 0; i < sizeof big; i++)
        big[i] = rank ? 0 : i % 7;
    assert(PMI_Bcast(big, sizeof big) == 0 && big[2999] == 2999 % 7);
    assert(PMI_Get_nidlist_ptr((void **) &nodes) == 0 && nodes[3] == 1);
    assert(PMI_Get_app_size(0, &count) == 0 && count == 4);
    assert(PMI2_KVS_Put("k", "a=b") != PMI_SUCCESS);
    printf("gathered %d %d %d %d\n", all[0], all[1], all[2], all[3]);
}
#endif

int main(int argc, char **argv)
{
    assert(argc > 1);
    if (!strcmp(argv[1], "exchange"))
        exchange();
    if (!strcmp(argv[1], "mistakes"))
        mistakes();
    if (!strcmp(argv[1], "spawn"))
        spawn(argv[0]);
    if (!strcmp(argv[1], "abort"))
        PMI_Init(&spawned), PMI_Abort(7, "no more");
#ifdef CRAY
    if (!strcmp(argv[1], "cray"))
        cray();
#endif
    return PMI_Finalize();
}
